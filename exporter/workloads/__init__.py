"""Who holds and who uses each GPU."""

"""The accounts of who holds and who uses each GPU. They do no I/O."""

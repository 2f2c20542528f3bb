"""What a release offers, as recorded from it. Every later release has to go on offering it."""

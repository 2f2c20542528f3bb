"""The parts of a support bundle: copies of the cards' files, and what keeps tenants out of it."""

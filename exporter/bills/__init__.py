"""The bill of one month, from the ledgers of one node or of a fleet."""

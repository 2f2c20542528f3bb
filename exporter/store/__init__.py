"""The events, the jobs and the saved state: in memory, and in the SQLite file."""

"""The worker process that reads the GPUs, its supervisor, and the running totals that outlast it."""

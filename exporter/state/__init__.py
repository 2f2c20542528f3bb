"""The readings and running totals that the main process keeps, so that they outlast any worker."""

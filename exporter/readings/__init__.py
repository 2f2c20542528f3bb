"""The GPUs' readings and running totals, and the series that show values."""

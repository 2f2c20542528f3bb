"""Readers of what Linux itself shows in sysfs and procfs."""

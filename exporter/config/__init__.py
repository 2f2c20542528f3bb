"""Flags, variables and the YAML file, declared once in `settings`."""

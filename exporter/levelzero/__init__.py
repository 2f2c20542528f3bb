"""The binding to Level Zero: the only code that knows a C type."""

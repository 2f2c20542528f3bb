"""One file a command. A module's docstring is its help."""

"""GEOPM's Level Zero signals and controls, as a table over the families' readers."""

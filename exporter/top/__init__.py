"""The command `top`: `frame` sums up a scrape, `view` lays it out, and `screen` keeps it on a terminal."""

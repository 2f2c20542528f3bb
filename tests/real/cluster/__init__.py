"""A package, so that the cluster goes down as soon as these tests end."""

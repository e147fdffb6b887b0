"""Putting meshctl into a cluster, looking at it there, and taking it out."""

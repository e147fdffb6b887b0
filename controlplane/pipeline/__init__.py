"""Joins translation and rendering into queries, from changed objects to each proxy's snapshot."""

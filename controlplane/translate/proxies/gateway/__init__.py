"""A gateway's listeners and route tables."""

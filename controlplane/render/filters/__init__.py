"""One module for each filter."""

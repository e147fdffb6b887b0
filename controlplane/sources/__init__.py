"""Where objects come from. A source publishes parsed changes, and says when its first full set is in."""

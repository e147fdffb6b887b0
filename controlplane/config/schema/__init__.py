"""Reading documents, and decoding them against declared specs so that one bad field costs as little as possible."""

"""The demo application. It uses the standard library alone, and knows nothing of the mesh."""

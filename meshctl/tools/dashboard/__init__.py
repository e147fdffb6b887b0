"""A read-only page that shows a mesh as it changes. The page itself is in static/."""

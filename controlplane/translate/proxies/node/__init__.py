"""What the Envoy on each node does for the Services that are handed to it."""

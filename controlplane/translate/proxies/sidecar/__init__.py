"""A sidecar's listeners and virtual hosts, outbound and inbound."""

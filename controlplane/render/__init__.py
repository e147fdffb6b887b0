"""Model values to Envoy's protobuf bytes. The same value always gives the same bytes."""

"""Reading one Envoy's configuration, and showing it with istioctl's columns and field names."""

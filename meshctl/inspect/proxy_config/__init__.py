"""`meshctl proxy-config`: a proxy's configuration, shown with istioctl's columns and field names."""

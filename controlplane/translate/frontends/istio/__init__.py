"""What Istio's rules mean for sidecars and gateways."""

"""The providers whose data plane is Envoy. Their proxies are served over ADS, so these only report state."""

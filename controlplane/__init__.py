"""An incremental compiler from Istio and Kubernetes objects to Envoy config, with an xDS server on the end."""

__version__ = "0.2.0"

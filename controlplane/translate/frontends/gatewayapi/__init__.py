"""The front end for the Kubernetes Gateway API."""

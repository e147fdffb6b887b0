"""Ingresses as the mesh's gateway serves them. `istio/gateway_*` joins this with Gateways and VirtualServices."""

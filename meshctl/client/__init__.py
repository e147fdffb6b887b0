"""Finding a mesh that is running, and asking its control plane about its proxies."""

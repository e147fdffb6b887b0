"""What the control plane asks of, and writes to, the cluster that it runs in."""

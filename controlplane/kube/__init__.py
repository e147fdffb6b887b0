"""The Kubernetes client, kubeconfig and Lease, which the server and the CLI share."""

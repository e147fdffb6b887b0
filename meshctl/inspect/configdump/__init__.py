"""The control plane's resources in the form of Envoy's config dump, to print them or to compare them with one."""

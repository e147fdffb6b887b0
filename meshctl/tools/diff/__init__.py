"""What applying some files would change: in the objects, in what each proxy is sent, and in the diagnostics."""

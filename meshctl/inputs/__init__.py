"""The objects that a command works on: those of files, of a cluster, or of files on top of a cluster."""

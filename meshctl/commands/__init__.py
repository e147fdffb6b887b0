"""A module for each command, with `configure(parser)` and `run(args)`. Heavy imports wait until `run`."""

"""The commands that answer questions about config, each by asking the compiler."""

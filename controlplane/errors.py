class UserError(Exception):
    """A failure that the user can act on. The CLI prints it as one line and exits with 1."""

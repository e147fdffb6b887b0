from controlplane.errors import UserError


class CommandError(UserError):
    """A command cannot do what it was asked."""

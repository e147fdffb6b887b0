"""The error that a command reports in one line."""

from controlplane.errors import UserError


class CommandError(UserError):
    """A command cannot do what it was asked."""

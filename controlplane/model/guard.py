"""Who may call a workload."""

from controlplane.model.value import Value


class Guard(Value, frozen=True):
    """`Guard()` lets everything through."""

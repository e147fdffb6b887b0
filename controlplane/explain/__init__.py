"""The tools' one way into the compiler: what is in force, the field that decides it, and what lost and why."""

from controlplane.translate.routing.selection import Loser, LossReason

__all__ = ["Loser", "LossReason"]

"""How far an object has got, in the same terms for every API."""

from enum import Enum, auto
from typing import NamedTuple

from controlplane.config.kubernetes.reported import StatusCondition


class RolloutState(Enum):
    """In the order in which they decide for an object with several listeners or parents."""

    NOT_ACCEPTED = auto()
    REJECTED = auto()
    NOT_ENFORCED = auto()
    PENDING = auto()
    LIVE = auto()
    NOT_OURS = auto()


class RolloutStatus(NamedTuple):
    """What an object's status says of its generation. `details` say why it is not live, or else are warnings.

    `may_change` says that an edit to another object could give it another state.
    """

    state: RolloutState
    details: list[str]
    may_change: bool = False


def lines(*conditions: StatusCondition | None) -> list[str]:
    return [line for condition in conditions if condition for line in condition.message.split("\n") if line]


def unreported(generation: int, other_hint: str = "") -> RolloutStatus:
    hint = f"run meshctl check, and see whether {other_hint}the mesh's discoverySelectors leave the namespace out"
    message = f"no control plane has reported on generation {generation} (hint: {hint})"
    return RolloutStatus(RolloutState.PENDING, [message])

"""What a trace finds."""

from enum import StrEnum
from typing import NamedTuple

from meshctl.inputs.source import Source


class Mark(StrEnum):
    TAKEN = "taken"
    MISSED = "missed"
    FAILED = "failed"
    NOTE = "note"


class Ending(StrEnum):
    DELIVERED = "delivered"  # To the application in a pod.
    LEFT = "left"  # For an address or a name that is no pod's.
    ANSWERED = "answered"  # By a proxy.
    CLOSED = "closed"  # With no HTTP answer.


class Step(NamedTuple):
    """`steps` follow only for the traffic that takes this one."""

    stage: str
    text: str
    mark: Mark = Mark.TAKEN
    sources: tuple[Source, ...] = ()
    hint: str = ""
    steps: tuple["Step", ...] = ()


class Outcome(NamedTuple):
    """One way for the request to end. `status` is what an HTTP caller sees, if every server answers 200.

    `share` is the part of such requests that ends so, as a fraction. `pod` is NAME.NAMESPACE, and is set only if its
    application gets the request. `host` and `subset` are of the last cluster that a rule chose, and `path` and
    `authority` as they were last sent. `cause` is the step at which a proxy ended the request.
    """

    ending: Ending
    status: int | None
    share: float = 1.0
    pod: str = ""
    address: str = ""
    port: int = 0
    host: str = ""
    subset: str = ""
    path: str = ""
    authority: str = ""
    is_mutual_tls: bool = False
    is_denied: bool = False
    location: str = ""
    cause: Step | None = None

    @property
    def has_failed(self) -> bool:
        return self.cause is not None and self.cause.mark is Mark.FAILED


class Trace(NamedTuple):
    title: str
    steps: tuple[Step, ...]
    outcomes: tuple[Outcome, ...]

"""What a comparison finds."""

from enum import StrEnum
from typing import Literal, NamedTuple

from controlplane.config.keys import ObjectKey
from meshctl.tools.analyze import Finding


class Topic(StrEnum):
    """What a change is about, in the order of listing. Programs match on these values, so they never change."""

    PROXY = "proxy"
    REACH = "reach"
    ROUTE = "route"
    POLICY = "policy"
    ENDPOINTS = "endpoints"
    SECURITY = "security"
    LISTENER = "listener"


class ConfigChange(NamedTuple):
    """A setting that goes from one value to another, or with no values something that happens.

    The subject is a destination that the proxies call, unless it `is_own`: then it is a part of the proxies.
    """

    topic: Topic
    subject: str
    setting: str
    before: str | None = None
    after: str | None = None
    rule: str = ""  # The match of the route, if it is not for every request.
    is_own: bool = False

    @property
    def text(self) -> str:
        values = "" if self.before is None else f"{self.before} -> {self.after}"
        if self.topic is Topic.REACH:
            return f"{self.setting} {self.subject}"
        return " ".join(filter(None, (self.rule and f"[{self.rule}]", self.setting, values)))


def reach(subject: str, is_gained: bool) -> ConfigChange:
    return ConfigChange(Topic.REACH, subject, "now reaches" if is_gained else "no longer reaches")


class Implied(NamedTuple):
    """A change that goes without saying for the proxies that have `cause` too, or with None any other."""

    change: ConfigChange
    cause: ConfigChange | None


class Drain(NamedTuple):
    """Some `connections`, or with a `reason` all of them. A listener at a Service's address has that `service`."""

    listener: str
    service: str
    connections: tuple[str, ...]
    reason: str


class ObjectChange(NamedTuple):
    action: Literal["created", "changed", "deleted"]
    key: ObjectKey
    file: str | None
    line: int | None


class AffectedWorkload(NamedTuple):
    """A workload, and those of its pods that are affected."""

    namespace: str
    name: str
    pods: tuple[str, ...]


# NAMESPACE/WORKLOAD; NAMESPACE/* for all the sidecars there; */* for every sidecar; NAMESPACE/ingress/NAME.
WorkloadNames = tuple[str, ...]


class Diff(NamedTuple):
    objects: list[ObjectChange]
    changes: dict[ConfigChange, WorkloadNames]
    drains: dict[Drain, WorkloadNames]
    appeared: list[Finding]
    cleared: list[Finding]
    workloads: list[AffectedWorkload]
    affected: WorkloadNames
    proxies: int  # How many were compared.
    notes: list[str]

    @property
    def has_differences(self) -> bool:
        return bool(self.objects or self.changes or self.appeared or self.cleared)

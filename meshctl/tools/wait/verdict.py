"""What an object's status says about its current generation."""

from enum import Enum, auto
from typing import NamedTuple

import msgspec

from controlplane.config.istio.authorization_policy import DRY_RUN, is_marked_dry_run
from controlplane.status.conditions import (
    ACCEPTED,
    LIVE_AS_DRY_RUN,
    NO_PROXY,
    PROGRAMMED,
    REJECTED,
    RESOLVED_REFS,
    Condition,
    Status,
)
from meshctl.errors import CommandError
from meshctl.kube import Cluster, Object
from meshctl.tools.wait.targets import Target


class State(Enum):
    LIVE = auto()
    PENDING = auto()
    REJECTED = auto()
    NOT_ACCEPTED = auto()
    NOT_ENFORCED = auto()


class Verdict(NamedTuple):
    """`details` say why it is not live, or else what is amiss although it is."""

    state: State
    details: list[str]


def _read(cluster: Cluster, target: Target) -> Object:
    kind = target.kind
    for version in kind.versions:
        path = f"/apis/{kind.group}/{version}/namespaces/{target.namespace}/{kind.plural}"
        if found := cluster.all_items(path, kind.plural, f"metadata.name={target.name}"):
            return found[0]
    raise CommandError(f"there is no {target}")


def _lines(*conditions: Condition | None) -> list[str]:
    return [line for condition in conditions if condition for line in condition.message.split("\n") if line]


def verdict(cluster: Cluster, target: Target) -> Verdict:
    resource = _read(cluster, target)
    status, generation = Status(msgspec.json.encode(resource.get("status"))), resource["metadata"]["generation"]
    accepted, resolved, programmed = (status.get(name, generation) for name in (ACCEPTED, RESOLVED_REFS, PROGRAMMED))
    if accepted and accepted.status == "False":
        return Verdict(State.NOT_ACCEPTED, _lines(accepted))
    if programmed is None:
        hint = "run meshctl check, and see whether the mesh's discoverySelectors leave the namespace out"
        return Verdict(State.PENDING, [f"no control plane has reported on generation {generation} (hint: {hint})"])
    if programmed.status == "True":
        is_dry_run = target.kind.name == "AuthorizationPolicy" and is_marked_dry_run(resource)
        if is_dry_run != (programmed == LIVE_AS_DRY_RUN):
            return Verdict(State.PENDING, [f"no control plane has reported on the change to {DRY_RUN}"])
        return Verdict(State.LIVE, _lines(accepted, resolved, programmed if is_dry_run else None))
    state = {REJECTED: State.REJECTED, NO_PROXY: State.NOT_ENFORCED}.get(programmed.reason, State.PENDING)
    return Verdict(state, _lines(programmed))

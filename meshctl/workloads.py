"""The kinds of object that can stand for a pod on a command line, as kubectl spells them, and which pods are theirs."""

import re
from typing import NamedTuple

from controlplane.config.keys import GATEWAY, GATEWAY_API, KUBERNETES_GATEWAY
from controlplane.kube.api import Object

LONGEST_NAME = 253


class WorkloadKind(NamedTuple):
    name: str
    group: str
    short_name: str = ""

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


# By the singular, which is how messages and `PodArgument` name them.
KINDS = {
    kind.name.lower(): kind
    for kind in (
        WorkloadKind("Pod", "", "po"),
        WorkloadKind("Deployment", "apps", "deploy"),
        WorkloadKind("StatefulSet", "apps", "sts"),
        WorkloadKind("DaemonSet", "apps", "ds"),
        WorkloadKind("ReplicaSet", "apps", "rs"),
        WorkloadKind("ReplicationController", "", "rc"),
        WorkloadKind("Job", "batch"),
        WorkloadKind("CronJob", "batch", "cj"),
        WorkloadKind("Service", "", "svc"),
        WorkloadKind("Node", "", "no"),
        WorkloadKind("Gateway", GATEWAY_API, "gtw"),
    )
}
_SPELLINGS = {
    name + suffix: singular
    for singular, kind in KINDS.items()
    for name in filter(None, (singular, kind.plural, kind.short_name))
    for suffix in ("", f".{kind.group}", f".v1.{kind.group}")
}
# Two groups have a Gateway. "gateway" is the Gateway API's if there is one of that name, and otherwise Istio's.
GATEWAY_KINDS = {"gateway": (KUBERNETES_GATEWAY, GATEWAY), "gw": (GATEWAY,)}
_SPELLINGS |= dict.fromkeys(("gw", *(f"{name}.{GATEWAY.group}" for name in ("gw", "gateway", "gateways"))), "gw")


def kind_named(spelling: str) -> str | None:
    """The key in `KINDS` or `GATEWAY_KINDS` for `sts`, `StatefulSets`, `statefulset.apps` and the like."""
    return _SPELLINGS.get(spelling.lower())


def is_owned_by(pod: Object, kind: str, name: str) -> bool:
    """Whether a pod is this workload's. What is between the two, a ReplicaSet or a Job, is known by its name."""
    owner_kind, pattern = KINDS[kind].name, re.escape(name)
    if kind == "deployment":
        labels = pod["metadata"].get("labels")
        suffix = f"-{labels.get('pod-template-hash') if isinstance(labels, dict) else ''}"
        owner_kind, pattern = "ReplicaSet", re.escape(name[: LONGEST_NAME - len(suffix)] + suffix)
    elif kind == "cronjob":
        owner_kind, pattern = "Job", f"{pattern}-[0-9]{{8,}}"  # The minute for which it was scheduled.
    owners = pod["metadata"].get("ownerReferences")
    return isinstance(owners, list) and any(  # In a file, it may be anything.
        isinstance(owner, dict) and owner.get("kind") == owner_kind and re.fullmatch(pattern, str(owner.get("name")))
        for owner in owners
    )

"""What a Pod without the proxy's label says about why it has none, and the workload that it belongs to."""

import re
from enum import Enum, auto
from typing import Any

from msgspec import field

from controlplane.config.diagnostics import Report
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kubernetes.namespace import INJECT
from controlplane.config.schema.spec import PartialSpec, decode

_ISTIO_PROXY, _OUR_INIT = "istio-proxy", "meshctl-init"
_MAKERS_OF_REPLICA_SETS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


class NoProxy(Enum):
    NOT_INJECTED = auto()  # Nothing in the pod stands in the way, so its namespace has the reason.
    OPTED_OUT = auto()
    HOST_NETWORK = auto()
    WINDOWS = auto()
    ISTIO_SIDECAR = auto()
    ISTIO_GATEWAY = auto()


class _Named(PartialSpec, frozen=True):
    name: str = ""


class _Owner(_Named, frozen=True):
    kind: str = ""
    controller: bool = False


class _Choice(PartialSpec, frozen=True):
    inject: str = field(name=INJECT, default="")


class _OwnedMetadata(PartialSpec, frozen=True):
    generate_name: str = ""
    annotations: _Choice = _Choice()
    owner_references: tuple[_Owner, ...] = ()


class _NodeSelector(PartialSpec, frozen=True):
    os: str = field(name="kubernetes.io/os", default="")


class _UninjectedSpec(PartialSpec, frozen=True):
    host_network: bool = False
    os: _Named = _Named()
    node_selector: _NodeSelector = _NodeSelector()
    containers: tuple[_Named, ...] = ()
    init_containers: tuple[_Named, ...] = ()


class _UninjectedPod(PartialSpec, frozen=True):
    metadata: _OwnedMetadata = _OwnedMetadata()
    spec: _UninjectedSpec = _UninjectedSpec()


def read(
    key: ObjectKey, raw: dict[str, Any], labels: dict[str, str], is_from_files: bool
) -> tuple[str, NoProxy | None]:
    """The workload, such as `Deployment reviews`, and why the pod has no proxy if its labels name none.

    A Pod that `is_from_files` is one of `serve --config`, whose proxy is started by hand.
    """
    pod = decode(
        _UninjectedPod, raw, (), Report(key)
    )  # No routing rests on these fields, so mistakes in them cost nothing.
    opts_out = labels.get(INJECT, pod.metadata.annotations.inject) == "false"
    return _workload(key, pod.metadata, labels), None if is_from_files and not opts_out else _reason(pod.spec, opts_out)


def _reason(spec: _UninjectedSpec, opts_out: bool) -> NoProxy | None:
    names = {container.name for container in (*spec.containers, *spec.init_containers)}
    if _ISTIO_PROXY in names:
        if _OUR_INIT in names:
            return None
        return (
            NoProxy.ISTIO_GATEWAY
            if [container.name for container in spec.containers] == [_ISTIO_PROXY]
            else NoProxy.ISTIO_SIDECAR
        )
    if spec.host_network:
        return NoProxy.HOST_NETWORK
    if "windows" in (spec.os.name, spec.node_selector.os):
        return NoProxy.WINDOWS
    return NoProxy.OPTED_OUT if opts_out else NoProxy.NOT_INJECTED


def _workload(key: ObjectKey, metadata: _OwnedMetadata, labels: dict[str, str]) -> str:
    """The name of a pod's workload, which is the same for every replica and after a rollout."""
    owner = next((owner for owner in metadata.owner_references if owner.controller and owner.kind != "Node"), None)
    if owner is None:
        return f"Pod {metadata.generate_name}*" if metadata.generate_name else f"Pod {key.name}"
    for label, kind in _MAKERS_OF_REPLICA_SETS.items():
        if owner.kind == "ReplicaSet" and label in labels:
            return f"{kind} {owner.name.removesuffix(f'-{labels[label]}')}"
    # A CronJob appends the scheduled time, in minutes since 1970.
    if owner.kind == "Job" and (scheduled := re.fullmatch(r"(.+)-[0-9]{8,10}", owner.name)):
        return f"CronJob {scheduled[1]}"
    return f"{owner.kind} {owner.name}"


# What is said of pods with Istio's proxy means that they are unprotected only where this is absent.
ISTIOD = GroupKind("", "istiod").key("", "")


ISTIOD_LABEL = ("app", "istiod")

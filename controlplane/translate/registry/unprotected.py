"""The pods and ports that no proxy stands in front of, and why.

Pods are seen here without what tells replicas apart, and those whose sidecar takes every port are not seen at all.
"""

from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.keys import NAMESPACE
from controlplane.config.kubernetes.namespace import (
    INJECT,
    ISTIO_INJECTION,
    OWN,
    UNKNOWN_LABELS,
    asks_for_sidecar,
)
from controlplane.config.kubernetes.pod import NoProxy, Pod
from controlplane.config.label_selector import NAME_LABEL
from controlplane.incremental import Database, LabelIndex, query
from controlplane.model.value import Labels
from controlplane.translate.registry.workloads import any_replica
from controlplane.translate.tables import NAMESPACES, PODS


class Cause(NamedTuple):
    """`why` can follow "because"."""

    why: str
    hint: str
    is_istios: bool = False


_MOVE = "move them to meshctl before Istio is removed"
_OF_POD = {
    NoProxy.OPTED_OUT: Cause(f"they turn injection off with {INJECT}", "remove that from the pods' template"),
    NoProxy.HOST_NETWORK: Cause("they use the host's network", "remove hostNetwork, or guard them by other means"),
    NoProxy.WINDOWS: Cause("they run on Windows", "guard them with a NetworkPolicy"),
    NoProxy.ISTIO_SIDECAR: Cause("they have Istio's sidecar, which only istiod configures", _MOVE, True),
    NoProxy.ISTIO_GATEWAY: Cause("they are Istio's gateway, which only istiod configures", _MOVE, True),
}


def _filed(pod: Pod) -> list[tuple[tuple[str, Labels], Pod]]:
    if not (pod.no_proxy or pod.leaves_ports_out) or pod.has_finished or pod.is_terminating:
        return []
    return [((pod.key.namespace, pod.labels), replace(any_replica(pod), workload=pod.workload, no_proxy=pod.no_proxy))]


_UNPROTECTED = LabelIndex(PODS, _filed)


@query
def unprotected_in(db: Database, namespace: str, selector: Labels) -> frozenset[Pod]:
    """Those with no proxy, and those whose sidecar leaves ports out."""
    return frozenset(db.find(_UNPROTECTED, (namespace, selector)))


@query
def has_unprotected(db: Database, namespace: str) -> bool:
    return bool(db.find(_UNPROTECTED, (namespace, frozenset())))


def _namespace_labels(db: Database, namespace: str) -> dict[str, str]:
    found = db.get(NAMESPACES, NAMESPACE.key("", namespace))
    return dict(found.labels if found else {(NAME_LABEL, namespace), UNKNOWN_LABELS})


def is_injected(db: Database, namespace: str) -> bool:
    return asks_for_sidecar(namespace, _namespace_labels(db, namespace), {})


def disabling_label(db: Database, namespace: str) -> str | None:
    """The label by which the namespace says that it is outside the mesh."""
    if is_injected(db, namespace):
        return None
    return next((label for label in (OWN, ISTIO_INJECTION) if label in _namespace_labels(db, namespace)), None)


def cause_of(db: Database, pod: Pod) -> Cause:
    """Why a pod has no proxy."""
    if pod.no_proxy in _OF_POD:
        return _OF_POD[pod.no_proxy]
    namespace, labels = pod.key.namespace, _namespace_labels(db, pod.key.namespace)
    enable = f"run `kubectl label namespace {namespace} --overwrite {OWN}=enabled` and restart the pods"
    if namespace == "kube-system":
        return Cause("no pod in kube-system is injected", "run them in another namespace, or use meshctl inject")
    if asks_for_sidecar(namespace, labels, dict(pod.labels)):
        return Cause("they started before injection was turned on", "restart the pods")
    if label := disabling_label(db, namespace):
        return Cause(f"the namespace turns injection off with its label {label}", enable)
    if UNKNOWN_LABELS[0] in labels:
        return Cause("they were not injected", enable)
    return Cause("the namespace is not labelled for injection", enable)

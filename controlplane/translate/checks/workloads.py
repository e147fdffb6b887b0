"""The workloads that a selector picks, without what tells replicas apart, so that pod churn stops at these queries."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.workload_entry import WorkloadEntry
from controlplane.config.keys import POD, GroupKind, ObjectKey
from controlplane.config.kubernetes.namespace import NAME_LABEL
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Labels
from controlplane.model.words import spelt
from controlplane.translate.registry.endpoints import (
    backends,
    picks_any,
    selected_pods,
    workloads_behind,
)
from controlplane.translate.registry.services import service_namespaces
from controlplane.translate.tables import NAMESPACES, settings

Workload = Pod | WorkloadEntry
_NAMESPACE_NAMES = Index(NAMESPACES, lambda labels: [(None, dict(labels)[NAME_LABEL])])


def _any_like(workload: Workload) -> Workload:
    return _any_pod_like(workload) if isinstance(workload, Pod) else replace(workload, address="")


def _any_pod_like(pod: Pod) -> Pod:
    key = any_of(POD, pod.key.namespace)
    return Pod(key, pod.labels, pod.named_ports, excluded_ports=pod.excluded_ports, only_ports=pod.only_ports)


def any_of(kind: GroupKind, namespace: str = "") -> ObjectKey:
    return kind.key(namespace, "")


@query
def pods_like(db: Database, namespace: str, selector: Labels) -> frozenset[Pod]:
    return frozenset(map(_any_pod_like, selected_pods(db, namespace, selector)))


def pods_or_likely(db: Database, namespace: str, selector: Labels) -> Iterable[Pod]:
    """With no pod in sight, the selector says what any that comes will be like."""
    return pods_like(db, namespace, selector) or [Pod(any_of(POD, namespace), selector)]


@query
def labels_behind(db: Database, service: Service) -> frozenset[Labels]:
    return frozenset(workload.labels for workload in workloads_behind(db, service))


@query
def servers_of(db: Database, service: Service, port: int) -> frozenset[tuple[Workload, int]]:
    """Each with the port that it is reached on."""
    on_port = (each for each in backends(db, service) if each.port == port)
    return frozenset((_any_like(each.workload), each.endpoint.port) for each in on_port if each.workload)


def with_servers(db: Database, namespace: str) -> tuple[str, ...]:
    """Where to look for the servers that an object in the namespace can select anywhere."""
    return (namespace, *service_namespaces(db))


def _everywhere(db: Database, namespace: str) -> Iterator[str]:
    """A namespace can have pods and no Service."""
    yield from with_servers(db, namespace)
    yield from db.find(_NAMESPACE_NAMES, None)


@query
def all_namespaces(db: Database) -> tuple[str, ...]:
    return tuple(sorted(set(_everywhere(db, settings(db).namespace))))


def check_selector(db: Database, selector: Labels | None, path: FieldPath, report: Report, hint: str = "") -> None:
    namespace = report.subject.namespace
    if selector and not picks_any(db, namespace, selector):
        message = f"no pod in {namespace} has the labels {spelt(selector)}"
        report.add(Code.NO_PODS, path, message, hint, [any_of(POD, namespace)])


def check_mesh_wide_selector(db: Database, selector: Labels, report: Report) -> None:
    if selector and not any(picks_any(db, each, selector) for each in _everywhere(db, report.subject.namespace)):
        message = f"no pod has the labels {spelt(selector)}"
        report.add(Code.NO_PODS, ("spec", "selector"), message, absent=[any_of(POD)])

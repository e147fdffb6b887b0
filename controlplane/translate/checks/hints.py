"""Hints that list what exists, beside a name or a selector that finds nothing.

They are read only once something is missing. Each goes through a query whose value is just the few that may be shown,
so that other pods and Services come and go without re-running the check. Whoever may read an object may read its
status, so they show only what is in the object's own namespace or is exported to it.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from controlplane.config.keys import GATEWAY, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.config.schema.spec import likely_field
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Labels
from controlplane.model.words import label_text, short_host
from controlplane.translate.registry.endpoints import pod_traits
from controlplane.translate.registry.workloads import selected_gateways
from controlplane.translate.tables import SERVICE_ENTRIES, SERVICES

MOST_LISTED = 5
_MOST_COMPARED = 200
_LONGEST_COMPARED = 100
_NAMING_LABELS = ("app", "app.kubernetes.io/name", "istio")
# Controllers add these, and no selector that is written by hand has them.
_GENERATED_LABELS = (
    *("pod-template-", "rollouts-pod-template-", "controller-", "job-name", "batch.kubernetes.io/"),
    *("statefulset.kubernetes.io/", "apps.kubernetes.io/", "meshctl.io/"),
)
_Place = tuple[str, str]  # The namespace of Services, or else their name. With neither, it is all ServiceEntries.


def listed(names: Iterable[str]) -> str:
    """With no count of the rest, which would change a status whenever any of them came or went."""
    names = list(names)
    return ", ".join(names[:MOST_LISTED]) + (" and more" if names[MOST_LISTED:] else "")


def _nearest_first(wanted: str, names: Iterable[str]) -> list[str]:
    ordered = sorted(set(names))
    start = max(0, bisect.bisect(ordered, wanted) - _MOST_COMPARED // 2)
    matcher = SequenceMatcher(b=short_host(wanted)[:_LONGEST_COMPARED])

    def distance(name: str) -> float:
        matcher.set_seq1(short_host(name)[:_LONGEST_COMPARED])
        return -matcher.ratio()

    return sorted(ordered[start : start + _MOST_COMPARED], key=distance)


def choices(wanted: str, names: Iterable[str], heading: str, otherwise: str) -> str:
    """A hint with the names after the `heading`, or the hint `otherwise` if there are none."""
    if not (nearest := _nearest_first(wanted, names)):
        return otherwise
    if likely_field(short_host(wanted), [short_host(nearest[0])], 0.75):
        return f"did you mean {nearest[0]}?" + (
            f" {heading[0].upper()}{heading[1:]} {listed(nearest)}" if nearest[1:] else ""
        )
    return f"{otherwise}; {heading} {listed(nearest)}"


def _filed(service: Service, *places: _Place) -> Iterator[tuple[tuple[_Place, str | None], str]]:
    """Under each namespace that sees it, or under None if all do."""
    viewers = (None,) if service.visibility.namespaces is None else service.visibility.namespaces
    return (((place, viewer), service.host) for place in places for viewer in viewers)


_SERVICE_HOSTS = Index(SERVICES, lambda service: _filed(service, (service.meta.namespace, ""), ("", service.meta.name)))
_ENTRY_HOSTS = Index(
    SERVICE_ENTRIES,
    lambda entry: [
        (key, [own.host for own in entry.services])
        for first in entry.services[:1]
        for key, _ in _filed(first, ("", ""))
    ],
)


@query
def _sorted_hosts(db: Database, place: _Place, viewer: str | None) -> tuple[list[str], list[str]]:
    """Sorted as they are, and sorted after each is reversed."""
    of_entries = (host for hosts in db.find(_ENTRY_HOSTS, (place, viewer)) for host in hosts)
    hosts = {*db.find(_SERVICE_HOSTS, (place, viewer)), *of_entries}
    return sorted(hosts), sorted(host[::-1] for host in hosts)


def _around(ordered: Sequence[str], text: str) -> Sequence[str]:
    position = bisect.bisect(ordered, text)
    return ordered[max(0, position - MOST_LISTED - 1) : position + MOST_LISTED + 1]


@query
def _hosts_around(db: Database, place: _Place, viewer: str, host: str) -> frozenset[str]:
    """One slip leaves a name's start or its end as it was, so what was meant is a neighbour in one of two orders."""
    found = set[str]()
    for forwards, backwards in (_sorted_hosts(db, place, audience) for audience in (None, viewer)):
        found.update(_around(forwards, host), (name[::-1] for name in _around(backwards, host[::-1])))
    return frozenset(found)


def for_service(db: Database, viewer: str, service: ObjectKey, host: str) -> str:
    if elsewhere := _hosts_around(db, ("", service.name), viewer, host):
        return f"did you mean {listed(sorted(elsewhere))}? A short name is looked up in the rule's own namespace"
    return for_namespace(db, viewer, service, host)


def for_namespace(db: Database, viewer: str, service: ObjectKey, host: str) -> str:
    """For a Service that can only be in the one namespace."""
    namespace, name = service.namespace, service.name
    names = (other.partition(".")[0] for other in _hosts_around(db, (namespace, ""), viewer, host))
    return choices(name, names, f"the Services in {namespace} are", "create the Service, or correct the name")


def for_entry(db: Database, viewer: str, host: str) -> str:
    return choices(host, _hosts_around(db, ("", ""), viewer, host), "those that exist are for", "add a ServiceEntry")


def _label_choices(selector: Labels, label_sets: Iterable[Labels]) -> frozenset[str]:
    """Of each set, the labels that the selector asks about, or else those that name it."""
    asked, found = {name for name, _ in selector}, set[str]()
    for labels in label_sets:
        naming = [label for label in labels if label[0] in _NAMING_LABELS]
        found.add(label_text([label for label in labels if label[0] in asked] or naming or sorted(labels)[:2]))
    return frozenset(found - {""})


def for_labels(selector: Labels, label_sets: Iterable[Labels], heading: str, otherwise: str) -> str:
    return choices(label_text(selector), _label_choices(selector, label_sets), heading, otherwise)


def _written_labels(pod: Pod) -> Labels:
    return frozenset(label for label in pod.labels if not label[0].startswith(_GENERATED_LABELS))


@query
def _labels_in(db: Database, namespace: str) -> frozenset[Labels]:
    return pod_traits(db, namespace, frozenset(), _written_labels)


@query
def for_selector(db: Database, namespace: str, selector: Labels) -> str:
    otherwise = "deploy the workload, or correct the labels"
    return for_labels(selector, _labels_in(db, namespace), f"the pods in {namespace} have", otherwise)


@query
def _for_gateway_selector(db: Database, selector: Labels) -> str:
    """Gateway pods serve every namespace, so each may know their labels."""
    label_sets = (workload.labels for workload in selected_gateways(db, frozenset()))
    return for_labels(selector, label_sets, "the gateway pods have", "deploy a gateway, or correct the labels")


def for_mesh_wide_selector(db: Database, subject: ObjectKey, selector: Labels) -> str:
    if subject.is_a(GATEWAY):
        return _for_gateway_selector(db, selector)
    return for_selector(db, subject.namespace, selector)

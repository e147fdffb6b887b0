"""The objects of a cluster, as far as the user may list them."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import starmap

from controlplane.config.keys import NODE, POD, GroupKind, ObjectKey
from controlplane.config.kinds import Kind, Parsed
from controlplane.config.parsing import parse_as
from controlplane.kube.api import api_path
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.inputs.raw import Object, at, group_and_kind, list_at, text_at
from meshctl.install.objects import is_ours
from meshctl.kube import ForbiddenError, KubeCluster
from meshctl.output.terminal import some

_CONNECTIONS = 4
_WORKLOAD_TYPE = re.compile(r"([a-z0-9][-a-z0-9.]*)/([a-z0-9]+)/([A-Za-z0-9]+)")
_MAKERS_OF_REPLICA_SETS = {
    "pod-template-hash": GroupKind("apps", "Deployment"),
    "rollouts-pod-template-hash": GroupKind("argoproj.io", "Rollout"),
}


@dataclass
class Listing:
    """The objects that were read from a cluster.

    `limits` has the namespaces that were read of each kind that could not be read everywhere. `workloads` are those
    that files name too. One that the user may not list is None.
    """

    objects: dict[ObjectKey, Parsed] = field(default_factory=dict)
    raw: dict[ObjectKey, Object] = field(default_factory=dict)
    limits: dict[GroupKind, frozenset[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    workloads: dict[ObjectKey, Object | None] = field(default_factory=dict)
    mesh_namespace: str = ""  # Where the settings were read.

    @functools.cached_property
    def pods_by_workload(self) -> dict[ObjectKey, list[ObjectKey]]:
        """Those that run."""
        found = defaultdict(list)
        for key, raw in self.raw.items():
            is_running = at(raw, "status", "podIP") and at(raw, "status", "phase") not in ("Succeeded", "Failed")
            if key.is_a(POD) and is_running and (workload := workload_of(raw)):
                found[workload].append(key)
        return dict(found)


def workload_of(pod: Object) -> ObjectKey | None:
    """What controls a pod. A ReplicaSet is named after its own controller and the hash of the template."""
    for owner in list_at(pod, "metadata", "ownerReferences"):
        key = group_and_kind(owner).key(text_at(pod, "metadata", "namespace"), text_at(owner, "name"))
        for label, kind in _MAKERS_OF_REPLICA_SETS.items():
            if key.kind == "ReplicaSet" and (digest := text_at(pod, "metadata", "labels", label)):
                return kind.key(key.namespace, key.name.removesuffix(f"-{digest}"))
        if at(owner, "controller") and not key.is_a(NODE):
            return key
    return None


def find_mesh_namespace(cluster: KubeCluster) -> str:
    """Where the control plane's Service is. To see that takes no more rights than to read the mesh."""
    try:
        services = cluster.all_items(api_path("", "services"), "services", f"metadata.name={defaults.NAME}")
    except ForbiddenError:
        services = None
    found = [service["metadata"]["namespace"] for service in services or () if is_ours(service)]
    if len(found) > 1:
        raise CommandError(f"meshctl's Service is in several namespaces: {some(found)}; name one with --mesh-namespace")
    return str(found[0]) if found else defaults.NAMESPACE


def read_cluster(
    cluster: KubeCluster,
    kinds: Sequence[Kind],
    namespaces: Collection[str],
    mesh_namespace: str,
    others: Collection[tuple[ObjectKey, Object]] = (),
) -> Listing:
    """Lists these kinds. A kind that may not be listed everywhere is listed in each of `namespaces`.

    A kind whose objects matter only where they are named is left out, unless what was listed or `others` needs it.
    """

    def read(kind: Kind) -> tuple[list[Object] | None, frozenset[str] | None]:
        if kind.is_often_absent and not is_served[kind.group].result():
            return None, None
        try:
            return list_kind(cluster, kind, mesh_namespace if kind.only_own_namespace else ""), None
        except ForbiddenError:
            if kind.only_own_namespace or not kind.is_namespaced:
                return [], frozenset()
        allowed = {}
        for namespace in sorted(namespaces):
            try:
                allowed[namespace] = list_kind(cluster, kind, namespace) or []
            except ForbiddenError:
                continue
        return [item for items in allowed.values() for item in items], frozenset(allowed)

    cluster.get("/version", "the server's version")  # Elsewhere, a 404 is taken for a kind that is not installed.
    listing, not_installed = Listing(mesh_namespace=mesh_namespace), list[str]()

    def add(these: list[Kind]) -> None:
        for kind, (items, limit) in zip(these, pool.map(read, these), strict=True):
            if limit is not None:
                listing.limits[kind.group_kind] = limit
            if items is None and kind.parse and not kind.is_often_absent:
                not_installed.append(kind.name)
            for item in items or ():
                parsed = parse_as(kind, item)
                listing.objects[parsed.key], listing.raw[parsed.key] = parsed, item

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        is_served = {
            group: pool.submit(_serves, cluster, group) for group in {own.group for own in kinds if own.is_often_absent}
        }
        add([kind for kind in kinds if not kind.is_needed_for])
        known = [*others, *listing.raw.items()]
        add([kind for kind in kinds if kind.is_needed_for and any(starmap(kind.is_needed_for, known))])
    by_limit = defaultdict(list)
    for limited, limit in listing.limits.items():
        by_limit[", ".join(sorted(limit))].append(limited.kind)
    for allowed, names in by_limit.items():
        where = f" outside {allowed}" if allowed else ""
        listing.notes.append(f"you may not list these kinds{where}: {', '.join(names)}")
    if not_installed:
        listing.notes.append(f"the cluster has no CRD for {', '.join(not_installed)}; meshctl install adds them")
    return listing


def _serves(cluster: KubeCluster, group: str) -> bool:
    """Spares a request for each kind and version. Without the right to list, those could not even tell."""
    try:
        return cluster.has_path(f"/apis/{group}", f"the API group {group}")
    except ForbiddenError:
        return True


def read_workloads(cluster: KubeCluster, api_versions: Mapping[ObjectKey, str]) -> dict[ObjectKey, Object | None]:
    """Those of these that exist, or may."""

    def read(place: tuple[str, str]) -> dict[str, Object] | None:
        written = _WORKLOAD_TYPE.fullmatch(place[0])
        if not written:
            return {}
        group, version, name = written.groups()
        try:
            items = list_kind(cluster, Kind(GroupKind(group, name), versions=(version,)), place[1])
        except ForbiddenError:
            return None
        header = {"apiVersion": f"{group}/{version}", "kind": name}
        return {text_at(item, "metadata", "name"): header | item for item in items or ()}

    places = {key: (f"{api_version}/{key.kind}", key.namespace) for key, api_version in api_versions.items()}
    distinct = list(set(places.values()))
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        lists = dict(zip(distinct, pool.map(read, distinct), strict=True))
    found = ((key, lists[place]) for key, place in places.items())
    return {key: items[key.name] if items else None for key, items in found if items is None or key.name in items}


def list_kind(cluster: KubeCluster, kind: Kind, namespace: str) -> list[Object] | None:
    """In the first of its versions that the cluster has, or None if it has none."""
    for version in kind.versions:
        path = api_path(kind.group, kind.plural, namespace, version=version)
        items = cluster.all_items(path, kind.plural, kind.field_selector, kind.trim)
        if items is not None:
            return items
    return None

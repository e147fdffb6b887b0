"""The objects of a cluster, as far as the user may list them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import quote

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.kinds import Kind, Parsed, parse_as
from meshctl.kube import Cluster, ForbiddenError
from meshctl.world.raw import Object

_CONNECTIONS = 4


@dataclass
class Listing:
    """`limits` has the namespaces that were read of each kind that could not be read everywhere."""

    objects: dict[ObjectKey, Parsed] = field(default_factory=dict)
    raw: dict[ObjectKey, Object] = field(default_factory=dict)
    limits: dict[str, frozenset[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_cluster(cluster: Cluster, kinds: Sequence[Kind], namespaces: Collection[str], mesh_namespace: str) -> Listing:
    """A kind that may not be listed everywhere is listed in each of `namespaces`."""

    def read(kind: Kind) -> tuple[list[Object] | None, frozenset[str] | None]:
        try:
            return _list(cluster, kind, mesh_namespace if kind.only_own_namespace else ""), None
        except ForbiddenError:
            allowed = {}
        for namespace in sorted(namespaces) if kind.is_namespaced and not kind.only_own_namespace else ():
            try:
                allowed[namespace] = _list(cluster, kind, namespace) or []
            except ForbiddenError:
                continue
        return [item for items in allowed.values() for item in items], frozenset(allowed)

    cluster.get("/version", "the server's version")  # Elsewhere, a 404 is taken for a kind that is not installed.
    listing, not_installed = Listing(), []
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        for kind, (items, limit) in zip(kinds, pool.map(read, kinds), strict=True):
            if limit is not None:
                listing.limits[kind.name] = limit
            if items is None and kind.parse:
                not_installed.append(kind.name)
            for item in items or ():
                parsed = parse_as(kind, item)
                listing.objects[parsed.key], listing.raw[parsed.key] = parsed, item
    by_limit = defaultdict(list)
    for name, limit in listing.limits.items():
        by_limit[", ".join(sorted(limit))].append(name)
    for allowed, names in by_limit.items():
        where = f" outside {allowed}" if allowed else ""
        listing.notes.append(f"you may not list these kinds{where}: {', '.join(names)}")
    if not_installed:
        listing.notes.append(f"the cluster has no CRD for {', '.join(not_installed)}; meshctl install adds them")
    return listing


def _list(cluster: Cluster, kind: Kind, namespace: str) -> list[Object] | None:
    root = f"/apis/{kind.group}" if kind.group else "/api"
    scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
    for version in kind.versions:
        items = cluster.all_items(f"{root}/{version}/{scope}{kind.plural}", kind.plural, kind.field_selector)
        if items is not None:
            return items
    return None

"""What a proxy can be sent while a DNS lookup keeps it from acknowledging its clusters.

A listener or a virtual host that names a cluster which may still be warming keeps its last version, and all else moves
on. Envoy's messages name clusters and secrets in plain bytes, so they are searched and not decoded.
"""

import functools
import itertools
from collections.abc import Iterable

from envoy.config.route.v3.route_pb2 import RouteConfiguration
from msgspec.structs import replace

from controlplane.xds.resources import CDS, ECDS, LDS, RDS, Layer, Resource, ResourceType, Snapshot, View

_Waiting = dict[str, Resource | None]  # By name, what the proxy has for now.


def names_any(content: Iterable[bytes], names: Iterable[str]) -> bool:
    joined = b"".join(content)
    return any(name.encode() in joined for name in names)


def without_clusters(new: Snapshot, old: Snapshot, warming: frozenset[str]) -> Snapshot:
    """As much of `new` as needs none of the `warming` clusters, with the rest as it is in `old`."""
    waiting = {kind: _waiting(kind, new[kind], old[kind], warming) for kind in (LDS, RDS, ECDS)}
    if waiting[ECDS]:
        return old  # A route must not open before the policy that guards it.
    if waiting[LDS]:
        # An old listener needs its filters and routes, and a new one may be there to replace it.
        for kind, kept in waiting.items():
            deleted = itertools.filterfalse(new[kind].get, new[kind].changes_since(old[kind]))
            kept |= {name: old[kind].get(name) for name in deleted}
    return {**new, CDS: old[CDS], **{kind: _keeping(new[kind], kept) for kind, kept in waiting.items() if kept}}


def _keeping(view: View, kept: _Waiting) -> View:
    absent = frozenset(name for name, resource in kept.items() if resource is None)
    return View((Layer(filter(None, kept.values()), absent), *view.layers))


def _waiting(kind: ResourceType, new: View, old: View, warming: frozenset[str]) -> _Waiting:
    found: _Waiting = {}
    for name in set(new.changes_since(old)):
        now, before = new.get(name), old.get(name)
        if now and not (before and before.version == now.version) and names_any(now.parts, warming):
            found[name] = _table_without(now, before, warming) if kind is RDS and before else before
    return found


@functools.lru_cache(maxsize=8)  # Proxies that share a table wait for the same clusters at the same time.
def _table_without(now: Resource, before: Resource, warming: frozenset[str]) -> Resource:
    table, old_table = (RouteConfiguration.FromString(resource.content(RDS)) for resource in (now, before))
    old_hosts = {host.name: host for host in old_table.virtual_hosts}
    old_domains = {domain for host in old_table.virtual_hosts for domain in host.domains}
    for position, host in reversed([*enumerate(table.virtual_hosts)]):
        if not names_any([host.SerializeToString()], warming):
            continue
        if host.name in old_hosts and old_hosts[host.name].domains == host.domains:
            host.CopyFrom(old_hosts[host.name])
        elif host.name not in old_hosts and old_domains.isdisjoint(host.domains):
            del table.virtual_hosts[position]
        else:
            return before  # A domain moves between hosts, and would be served twice or not at all.
    if table == old_table:
        return before
    return replace(Resource.of(RDS, now.name, table.SerializeToString(deterministic=True)), has_vhds=now.has_vhds)

"""Who knows each host, and which routes they are sent for it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.explain.routes import (
    Caller,
    EffectiveRoute,
    caller_of,
    effective_routes,
    hosts_by_namespace,
    known_hosts,
)
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.dashboard.places import GraphPod


class CallerGroup(NamedTuple):
    """Sidecars that are all sent the same `routes` for a host."""

    caller: Caller
    workloads: set[str]
    routes: list[EffectiveRoute]


def caller_groups_by_host(mesh: CompiledMesh, pods: Sequence[GraphPod]) -> dict[str, list[CallerGroup]]:
    """A host's first group is the ordinary one: the largest of those that rules say least about."""
    alike, found = defaultdict[Caller, set[str]](set), defaultdict[str, list[CallerGroup]](list)
    for _, workload, proxy, _ in pods:
        if proxy and not proxy.is_gateway:
            alike[caller_of(mesh.db, proxy)].add(f"{workload}.{proxy.namespace}")
    for caller in sorted(alike, key=lambda own: (len(own.scope.labels), bool(own.scope.namespace), -len(alike[own]))):
        for host in known_hosts(mesh.db, caller):
            found[host].append(CallerGroup(caller, alike[caller], effective_routes(mesh.db, caller, [host])))
    # A host that no sidecar knows is shown as a new one in its namespace would know it, if that imported everything.
    for namespace, hosts in hosts_by_namespace(mesh.db).items():
        if any(host not in found for host in hosts) or not (alike or hosts):
            newcomer = Proxy("", namespace, (), is_authenticated=True)
            caller = caller_of(mesh.db, newcomer)._replace(listeners=(EgressListener(EVERYTHING),))
            for host in known_hosts(mesh.db, caller):
                if host not in found:
                    found[host].append(CallerGroup(caller, set(), effective_routes(mesh.db, caller, [host])))
    return found

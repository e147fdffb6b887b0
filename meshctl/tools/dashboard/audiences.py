"""Who knows each host, and which routes they are sent for it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.config.keys import VIRTUAL_SERVICE
from controlplane.model.proxy import Proxy
from controlplane.translate.proxies.sidecar.egress_scope import hosts_of, namespace_imports
from controlplane.translate.proxies.sidecar.outbound_hosts import other_hosts_by_port
from controlplane.translate.registry.services import hosts_in, service_namespaces
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.dashboard.places import GraphPod
from meshctl.tools.describe.ways import Caller, Way, caller_of, ways_of


class CallerGroup(NamedTuple):
    """Sidecars that are all sent the same `ways` for a host."""

    caller: Caller
    workloads: set[str]
    ways: list[Way]


def caller_groups_by_host(mesh: CompiledMesh, pods: Sequence[GraphPod]) -> dict[str, list[CallerGroup]]:
    """A host's first audience is the ordinary one: the largest of those that rules say least about."""
    alike, found = defaultdict[Caller, set[str]](set), defaultdict[str, list[CallerGroup]](list)
    for _, workload, proxy, _ in pods:
        if proxy and not proxy.is_gateway:
            alike[caller_of(mesh, proxy)].add(f"{workload}.{proxy.namespace}")
    for caller in sorted(
        alike, key=lambda each: (len(each.scope.labels), bool(each.scope.namespace), -len(alike[each]))
    ):
        for host in _known_hosts(mesh, caller):
            found[host].append(CallerGroup(caller, alike[caller], ways_of(mesh, caller, [host])))
    # A host that no sidecar knows is shown as a new one in its namespace would know it, if that imported everything.
    with_rules = {key.namespace for key in mesh.keys(VIRTUAL_SERVICE)}
    for namespace in sorted(with_rules.union(service_namespaces(mesh.db))):
        if any(host not in found for host in hosts_in(mesh.db, namespace)) or not (
            alike or hosts_in(mesh.db, namespace)
        ):
            newcomer = Proxy("", namespace, (), is_authenticated=True)
            caller = caller_of(mesh, newcomer)._replace(listeners=(EgressListener(EVERYTHING),))
            for host in _known_hosts(mesh, caller):
                if host not in found:
                    found[host].append(CallerGroup(caller, set(), ways_of(mesh, caller, [host])))
    return found


def _known_hosts(mesh: CompiledMesh, caller: Caller) -> dict[str, None]:
    db, scope, hosts = mesh.db, caller.scope, []
    for egress in caller.listeners:
        hosts += [host for part in namespace_imports(db, scope, egress) for host in hosts_of(db, part)]
        hosts += [other.host for others in other_hosts_by_port(db, scope, egress).values() for other in others]
    return dict.fromkeys(hosts)

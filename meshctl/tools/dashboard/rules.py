"""Routes as the page shows them: when each applies, and the subsets and pods to which it sends what share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.config.kubernetes.owner import owner_of
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Protocol
from controlplane.explain import routes as explain
from controlplane.explain.services import hosts_of_pod, narrowest_subset, sent_endpoints
from controlplane.incremental import Database
from controlplane.model import words
from controlplane.model.cluster import Cluster, DiscoveryType, Endpoint, MeshTls, OriginatedTls
from controlplane.model.names import ANY_ENDPOINT
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.route import Abort, Forward, Redirect, Respond, Route
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import map_at
from meshctl.output.terminal import some


class Place(NamedTuple):
    """A node, or one subset in it. A host is its own node's id; no host has the slash that a workload's id has."""

    node: str
    subset: str = ""


class GraphPod(NamedTuple):
    pod: Pod
    workload: str
    proxy: Proxy | None
    place: Place


def place_of_cluster(cluster: str) -> Place:
    match cluster.split("|"):
        case ["outbound", _, subset, host]:
            return Place(host, "" if subset.startswith(ANY_ENDPOINT) else subset)
    return Place(cluster)


def graph_pods(mesh: CompiledMesh) -> list[GraphPod]:
    found = []
    for pod in mesh.pods:
        owner = mesh.inputs.written.owners.get(pod.key)
        workload = owner.name if owner else owner_of(map_at(mesh.raw(pod.key), "metadata")).name
        found.append(GraphPod(pod, workload, mesh.proxy_of(pod), _place_of_pod(mesh, pod, workload)))
    return found


def _place_of_pod(mesh: CompiledMesh, pod: Pod, workload: str) -> Place:
    """The oldest Service that selects the pod, and there the narrowest subset."""
    if hosts := hosts_of_pod(mesh.db, pod):
        return Place(hosts[0], narrowest_subset(mesh.db, pod, hosts[0]))
    return Place(f"{pod.key.namespace}/{workload}")


class SubsetTls(StrEnum):
    MUTUAL = "mutual"
    OWN = "own"  # With the user's certificates.
    PLAIN = "plain"
    MIXED = "mixed"  # Mutual for some callers, ports or endpoints.
    SOME_OWN = "some_own"
    UNKNOWN = "unknown"  # There is no endpoint to call.


class GraphSubset(NamedTuple):
    """The one with no name is the whole host. `endpoints` is None where DNS or the client picks the address."""

    name: str
    endpoints: int | None
    tls: SubsetTls


def subsets_of(db: Database, host: str, scopes: Iterable[Scope]) -> list[GraphSubset]:
    modes, addresses = defaultdict[str, set[SubsetTls]](set), defaultdict[str, set[str]](set)
    for scope in scopes:
        for cluster, endpoints in sent_endpoints(db, scope, host):
            name = place_of_cluster(cluster.name).subset
            modes[name].update(_modes(cluster, endpoints))
            if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE):
                addresses[name].update(endpoint.address for endpoint in endpoints)
    return [
        GraphSubset(name, len(addresses[name]) if name in addresses else None, _one(used))
        for name, used in modes.items()
    ]


def _modes(cluster: Cluster, endpoints: list[Endpoint]) -> Iterator[SubsetTls]:
    if cluster.discovery in (DiscoveryType.EDS, DiscoveryType.NONE) and not endpoints:
        return
    match cluster.tls:
        case MeshTls(is_per_endpoint=True):
            yield from (SubsetTls.MUTUAL if endpoint.has_mutual_tls else SubsetTls.PLAIN for endpoint in endpoints)
        case MeshTls(plaintext_to=plain):
            yield from (SubsetTls.MUTUAL, *([SubsetTls.PLAIN] if plain else []))
        case OriginatedTls():
            yield SubsetTls.OWN
        case None:
            yield SubsetTls.PLAIN


def _one(modes: set[SubsetTls]) -> SubsetTls:
    if len(modes) > 1:
        return SubsetTls.MIXED if SubsetTls.MUTUAL in modes else SubsetTls.SOME_OWN
    return next(iter(modes), SubsetTls.UNKNOWN)


class HostCallers(NamedTuple):
    """Sidecars that are all sent the same `routes` for a host."""

    caller: explain.Caller
    workloads: set[str]
    routes: list[explain.EffectiveRoute]


def caller_groups_by_host(mesh: CompiledMesh, pods: Sequence[GraphPod]) -> dict[str, list[HostCallers]]:
    """Who calls each host. Its first group is the ordinary one: the largest of those that rules say least about."""
    alike, found = defaultdict[explain.Caller, set[str]](set), defaultdict[str, list[HostCallers]](list)

    def add_unknown(caller: explain.Caller) -> None:
        for host in explain.known_hosts(mesh.db, caller):
            if host not in found:
                found[host].append(HostCallers(caller, set(), explain.effective_routes(mesh.db, caller, [host])))

    for _, workload, proxy, _ in pods:
        if proxy and not proxy.is_gateway:
            alike[explain.caller_of(mesh.db, proxy)].add(f"{workload}.{proxy.namespace}")
    for caller in sorted(alike, key=lambda own: (len(own.scope.labels), bool(own.scope.namespace), -len(alike[own]))):
        for host in explain.known_hosts(mesh.db, caller):
            found[host].append(HostCallers(caller, alike[caller], explain.effective_routes(mesh.db, caller, [host])))
    # A host that no sidecar knows is shown as a new one in its namespace would know it, if that imported everything.
    for namespace, hosts in explain.hosts_by_namespace(mesh.db).items():
        if any(host not in found for host in hosts) or not (alike or hosts):
            newcomer = Proxy("", namespace, (), is_authenticated=True)
            caller = explain.caller_of(mesh.db, newcomer)._replace(listeners=(EgressListener(EVERYTHING),))
            add_unknown(caller)
    # The rules for a host that is no Service wait for one on port 80.
    add_unknown(explain.Caller(Scope(), (EgressListener(EVERYTHING, port=80, protocol=Protocol.HTTP1),)))
    return found


class RuleShare(NamedTuple):
    to: Place
    percent: float


class GraphRule(NamedTuple):
    """One rule of a card.

    It `is_default` if it takes all that an ordinary caller sends to its ports, and that no earlier rule took. `answer`
    is what the proxy says in place of sending the request on. A route that no rule asked for has no `source`.
    """

    when: tuple[str, ...]
    is_default: bool
    source: FieldRef | None
    shares: tuple[RuleShare, ...] = ()
    name: str = ""
    answer: str = ""
    effects: tuple[str, ...] = ()
    mirrors: tuple[RuleShare, ...] = ()
    status: int | None = None  # Of the answer.
    abort: Abort | None = None
    has_timeout: bool = False

    def as_document(self, mesh: CompiledMesh) -> dict[str, object]:
        return self._asdict() | {
            "shares": [share._asdict() for share in self.shares],
            "abort": self.abort and self.abort.status,
            "mirrors": [mirror._asdict() for mirror in self.mirrors],
            "source": self.source and mesh.source(self.source.key, *self.source.path).as_document(),
        }


def rules_of(routes: Sequence[explain.EffectiveRoute], host: str = "*") -> list[GraphRule]:
    """Routes as rules. Ports that a rule treats alike are shown once. `host` goes without saying."""
    ports, all_ports = defaultdict[GraphRule, set[int]](set), {route.port for route in routes}
    for route in routes:
        ports[_rule(route, () if route.host == host else (f"host is {route.host}",))].add(route.port)
    return [
        rule if own == all_ports else rule._replace(when=(*rule.when, f"port is {' or '.join(map(str, sorted(own)))}"))
        for rule, own in ports.items()
    ]


def rules_for_all(host: str, groups: Sequence[HostCallers]) -> list[GraphRule]:
    """One list for all callers of a host, in which a rule that only some are sent says so."""
    having = defaultdict[GraphRule, list[int]](list)
    for number, group in enumerate(groups):
        for rule in rules_of(group.routes, host):
            having[rule].append(number)
    rules = []
    for rule, numbers in having.items():
        if len(numbers) == len(groups):
            rules.append(rule)
        elif numbers[0] == 0:
            others = (group for number, group in enumerate(groups) if number not in numbers)
            rules.append(rule._replace(when=(*rule.when, f"caller is not {_callers(others)}")))
        else:
            own = (groups[number] for number in numbers)
            rules.append(rule._replace(when=(*rule.when, f"caller is {_callers(own)}"), is_default=False))
    # Each group's own order is kept, because its default comes last.
    return sorted(rules, key=lambda rule: rule.is_default) if len(groups) > 1 else rules


def _callers(groups: Iterable[HostCallers]) -> str:
    return some(sorted(name for group in groups for name in group.workloads))


def _rule(route: explain.EffectiveRoute, when: tuple[str, ...]) -> GraphRule:
    action = route.action
    if not isinstance(action, Route):
        subnet, name, proxy, _ = action
        when += words.connection_conditions(subnet, "*" if name == route.host else name)
        when += ("protocol is UDP",) * route.is_udp
        return GraphRule(when, not when, route.source, _shares(proxy.weights or [(proxy.cluster, 1)]))
    when += () if action.match.matches_everything else (words.request_match(action.match),)
    rule = GraphRule(
        when,
        not when,
        route.source,
        name=action.name if route.source else "",
        effects=tuple(_effects(action)),
        abort=action.abort,
    )
    match action.action:
        case Forward(targets=targets, mirrors=mirrors, timeout=timeout, retries=retries):
            copies = tuple(RuleShare(place_of_cluster(mirror.cluster), mirror.percent) for mirror in mirrors)
            return rule._replace(
                shares=_shares([(target.cluster, target.weight) for target in targets]),
                mirrors=copies,
                has_timeout=bool(timeout or (retries and retries.per_try_timeout)),
            )
        case Redirect(status=status):
            return rule._replace(answer=f"redirect {status}")
        case Respond(status=status):
            return rule._replace(answer=f"answer {status}", status=status)


def _shares(weights: Sequence[tuple[str, int]]) -> tuple[RuleShare, ...]:
    total, summed = sum(weight for _, weight in weights), defaultdict[Place, int](int)
    for cluster, weight in weights:
        summed[place_of_cluster(cluster)] += weight
    return tuple(RuleShare(place, 100 * weight / total) for place, weight in summed.items())


def _effects(route: Route) -> Iterator[str]:
    def part(percent: float) -> str:
        return "" if percent == 100 else f" for {percent:g}%"

    if delay := route.delay:
        yield f"delay {words.duration(delay.duration)}{part(delay.percent)}"
    if abort := route.abort:
        yield f"abort {'gRPC ' if abort.is_grpc else ''}{abort.status}{part(abort.percent)}"
    if isinstance(route.action, Forward) and route.action.timeout:
        yield f"timeout {words.duration(route.action.timeout)}"

"""How much of a proxy's scope matters to one host. A proxy that a rule sets apart costs that host, and shares the rest.

A host's rules put conditions on a caller. A scope is narrowed to those of them that it meets.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec.structs import replace

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import Visibility
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.incremental import Database, query
from controlplane.model.cluster import HOSTNAME_LABEL, LOCALITY_LABELS
from controlplane.model.names import host_covers, service_suffix, wildcard_key, wildcard_keys
from controlplane.model.proxy import HEADERS_OF_CLUSTERS, Scope
from controlplane.model.value import Labels
from controlplane.translate.proxies.scope import compared_labels, selectors_of, singled_out_by
from controlplane.translate.registry.locality import distribution_of
from controlplane.translate.registry.services import definitions, hosts_in, service_namespaces, service_spelt
from controlplane.translate.routing.inputs import http_rules, policy_index, route_set_at
from controlplane.translate.routing.mesh import route_set_hosts, route_set_namespaces, route_sets_in
from controlplane.translate.tables import mesh_config, settings

# A namespace, a selector, an entry of `Scope.picks`, a label of `Scope.place`, or the namespace of `Scope.account`.
_Condition = tuple[Literal["namespace", "selector", "pick", "place", "account"], Any]
_Conditions = frozenset[_Condition]
_NONE: _Conditions = frozenset()
_NO_LABELS: Labels = frozenset()


def _exported(visibility: Visibility) -> Iterator[_Condition]:
    return (("namespace", namespace) for namespace in visibility.namespaces or ())


def _of_policy(policy: BackendPolicy) -> list[tuple[str, tuple[str, _Conditions]]]:
    found: list[_Condition] = [("namespace", namespace) for namespace in singled_out_by(policy)]
    found += (("place", label) for label in compared_labels(policy))
    if policy.selector is not None:
        found += ("selector", policy.selector), ("account", policy.meta.namespace)
    return [(wildcard_key(policy.host), (policy.host, frozenset(found)))] if found else []


_OF_POLICIES = policy_index(_of_policy)


def _alias_chain(db: Database, host: str) -> dict[str, list[Service]]:
    """A host and all that it may be an ExternalName for, each with its definitions."""
    found: dict[str, list[Service]] = {}
    while host and host not in found:
        found[host] = services = definitions(db, host)
        host = services[0].external_name if services else ""
    return found


def _of_definitions(host: str, services: list[Service]) -> Iterator[_Condition]:
    for service in services:
        yield from _exported(service.visibility)
        if len(services) > 1:
            yield from (("namespace", service.meta.namespace), ("pick", (host, service.meta.namespace)))
        suffix = service_suffix(service.meta.naming.cluster_domain)
        if service.is_entry and host.endswith(suffix):  # That namespace's policies single nobody out, yet apply there.
            yield "namespace", host.removesuffix(suffix).rpartition(".")[2]


def _of_endpoints(db: Database, service: Service) -> Iterator[_Condition]:
    if distribution := distribution_of(db, service):
        yield from (("place", label) for label in distribution.labels)
    if service.is_node_local:
        yield "place", HOSTNAME_LABEL


@query
def _of_authorizers(db: Database) -> dict[str, _Conditions]:
    """A cluster's TLS depends on whether an authorizer's name leads to it."""
    found = defaultdict[str, _Conditions](frozenset)
    for authorizer in mesh_config(db).authorizers:
        spelt = service_spelt(db, authorizer.host, settings(db).namespace)
        chain = _alias_chain(db, spelt.host if spelt else authorizer.host)
        for host in chain:
            found[host] = found[host].union(*(_of_definitions(*link) for link in chain.items()))
    return dict(found)


@query
def _of_clusters(db: Database, host: str) -> _Conditions:
    found = set(_of_authorizers(db).get(host, ()))
    for name, services in _alias_chain(db, host).items():
        found.update(_of_definitions(name, services), *(_of_endpoints(db, service) for service in services))
        filed = (entry for key in (name, *wildcard_keys(name)) for entry in _OF_POLICIES.find(db, key))
        found.update(*(conditions for pattern, conditions in filed if host_covers(pattern, name)))
    return frozenset(found) or _NONE


@query
def _of_route_set(db: Database, key: ObjectKey) -> _Conditions:
    """Those of its rules and its delegates', and those of the clusters that they lead to."""
    if (route_set := route_set_at(db, key)) is None:
        return _NONE
    found, rules = set(_exported(route_set.visibility)), tuple(http_rules(db, route_set))
    for written in filter(None, [route_set_at(db, source) for source in {key, *(rule.source.key for rule in rules)}]):
        found.update(("namespace", match.source_namespace) for match in written.contexts() if match.source_namespace)
        found.update(("selector", match.source_labels) for match in written.contexts() if match.source_labels)
    found.update(
        *(_of_clusters(db, host) for host in {to.host for to in replace(route_set, http=rules).destinations()})
    )
    return frozenset(found) or _NONE


@query
def _of_routes(db: Database, host: str) -> _Conditions:
    keys = {key for name in _alias_chain(db, host) for key, _ in route_set_hosts(db, name)}
    return _of_clusters(db, host).union(*(_of_route_set(db, key) for key in keys)) or _NONE


@query
def _of_namespace(db: Database, namespace: str) -> _Conditions:
    return _NONE.union(*(_of_routes(db, host) for host in hosts_in(db, namespace)))


@query
def _met_by(db: Database, scope: Scope) -> _Conditions:
    met: list[_Condition] = [("selector", selector) for selector in selectors_of(db, scope.namespace, scope.labels)]
    met += (("pick", pick) for pick in scope.picks)
    met += (("place", label) for label, _ in scope.place)
    met += [("namespace", scope.namespace)] if scope.namespace else []
    met += [("account", scope.namespace)] if scope.account else []
    return frozenset(met)


@query
def _meeting(_: Database, scope: Scope, met: _Conditions) -> Scope:
    def values(wanted: str) -> list[Any]:
        return [value for kind, value in met if kind == wanted]

    return replace(
        scope,
        namespace=scope.namespace if values("namespace") else "",
        labels=_NO_LABELS.union(*values("selector")),
        picks=frozenset(values("pick")),
        place=frozenset(label for label in scope.place if ("place", label[0]) in met),
        account=scope.account if values("account") else scope.account and "",
    )


def for_clusters(db: Database, scope: Scope, host: str) -> Scope:
    """The least scope in which the host has the same clusters, endpoints and secrets."""
    if scope.headers:
        scope = replace(scope, headers=frozenset(own for own in scope.headers if own[0] in HEADERS_OF_CLUSTERS))
    return _meeting(db, scope, _met_by(db, scope) & _of_clusters(db, host)) if scope.is_set_apart else scope


def in_place_for(db: Database, scope: Scope, host: str) -> Scope:
    """For a gateway, whose namespace and labels always count: with only as much of its place as the host looks at."""
    return replace(scope, place=for_clusters(db, scope, host).place) if scope.place else scope


def for_routes(db: Database, scope: Scope, host: str) -> Scope:
    """The same for its routes and its listeners."""
    return _meeting(db, scope, _met_by(db, scope) & _of_routes(db, host)) if scope.is_set_apart else scope


def for_namespace(db: Database, scope: Scope, namespace: str) -> Scope:
    """The same for all config of the hosts that a namespace defines."""
    return _meeting(db, scope, _met_by(db, scope) & _of_namespace(db, namespace)) if scope.is_set_apart else scope


def wider_scopes(scope: Scope) -> list[Scope]:
    """That of the proxy's whole locality, then that of its namespace there, and last its own."""
    locality = frozenset(label for label in scope.place if label[0] in LOCALITY_LABELS)
    of_namespace = replace(scope, labels=_NO_LABELS, place=locality, account=scope.account and "")
    return list(dict.fromkeys((replace(of_namespace, namespace="", picks=frozenset()), of_namespace, scope)))


_HostsByCondition = dict[_Condition, list[str]]


def _filed(pairs: Iterable[tuple[_Condition, Iterable[str]]]) -> _HostsByCondition:
    found: _HostsByCondition = {}
    for condition, hosts in pairs:
        found.setdefault(condition, []).extend(hosts)
    return found


@query
def _hosts_by_condition_in(db: Database, namespace: str, of_routes: bool) -> _HostsByCondition:
    hosts = set(hosts_in(db, namespace))
    if of_routes:
        hosts.update(*(named for _, named, _ in route_sets_in(db, namespace)))
    conditions = _of_routes if of_routes else _of_clusters
    return _filed((condition, [host]) for host in sorted(hosts) for condition in conditions(db, host))


@query
def _hosts_by_condition(db: Database, of_routes: bool) -> _HostsByCondition:
    namespaces = sorted({*service_namespaces(db), *route_set_namespaces(db)})
    return _filed(pair for namespace in namespaces for pair in _hosts_by_condition_in(db, namespace, of_routes).items())


@query
def differing_hosts(db: Database, scope: Scope, wider: Scope, of_routes: bool) -> list[str]:
    """The only hosts whose routes and listeners, or else whose clusters, can be other than in a wider scope."""
    conditions = _met_by(db, scope) - _met_by(db, wider)
    return sorted({host for condition in conditions for host in _hosts_by_condition(db, of_routes).get(condition, ())})

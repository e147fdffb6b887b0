"""What rules can tell about a proxy. Proxies that they treat alike share a scope, and with it all compiled config."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from controlplane.config.istio.sidecar import EVERYTHING, Imports
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.meta import Visibility
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.config.routing.route_set import RouteSet
from controlplane.incremental import Database, Index, SelectorIndex, query
from controlplane.model.cluster import HOSTNAME_LABEL, LOCALITY_LABELS, TOPOLOGY_LABELS
from controlplane.model.names import service_host
from controlplane.model.proxy import HEADERS_OF_CLUSTERS, HEADERS_OF_ROUTES, NODE, PUBLIC, Proxy, Scope
from controlplane.model.value import Labels
from controlplane.translate.proxies.backend_tls import client_certificates
from controlplane.translate.proxies.secret_access import client_secrets, reviewed_account
from controlplane.translate.registry.endpoints import labels_in_place
from controlplane.translate.registry.listener_configs import listener_config_of
from controlplane.translate.registry.locality import distributed_labels
from controlplane.translate.registry.services import contested_hosts, definitions, preferred
from controlplane.translate.registry.workloads import egress_of, pod_of
from controlplane.translate.routing.inputs import JoinedIndex, policy_index, route_index
from controlplane.translate.tables import SERVICE_ENTRIES, SERVICES

_HEADERS_IN_SCOPE = HEADERS_OF_ROUTES | HEADERS_OF_CLUSTERS


def _named(visibility: Visibility, more: Iterable[str] = ()) -> list[tuple[str, bool]]:
    return [(namespace, True) for namespace in (*(visibility.namespaces or ()), *more) if namespace]


def singled_out_by(rule: BackendPolicy) -> Iterable[str]:
    """The namespaces in which a policy counts for more than it does elsewhere."""
    meta = rule.meta
    if rule.visibility.namespaces is not None:
        return rule.visibility.namespaces
    is_for_all = meta.is_in_root or rule.host.endswith(service_host("", meta.namespace, meta.naming.cluster_domain))
    return () if is_for_all else (meta.namespace,)


def _source_selectors(route_set: RouteSet) -> list[tuple[tuple[None, Labels], Labels]]:
    return [((None, match.source_labels), match.source_labels) for match in route_set.contexts() if match.source_labels]


def _topology_in(selectors: Iterable[Labels]) -> list[tuple[None, str]]:
    return [
        (None, name) for name in {name for selector in selectors for name, _ in selector} if name in TOPOLOGY_LABELS
    ]


def compared_labels(rule: BackendPolicy) -> Iterator[str]:
    for written in filter(None, (rule.policy, *(subset.policy for subset in rule.subsets))):
        for policy in (written.default, *(policy for _, policy in written.by_port)):
            if policy.outliers or (policy.balancer and policy.balancer.locality.weighs_localities):
                yield from LOCALITY_LABELS
            if policy.balancer:
                yield from (entry for entry in policy.balancer.locality.priority if "=" not in entry)


_SINGLED_OUT = (
    policy_index(lambda rule: [(namespace, True) for namespace in singled_out_by(rule)]),
    route_index(lambda routes: _named(routes.visibility, (match.source_namespace for match in routes.contexts()))),
    JoinedIndex([Index(SERVICES, lambda service: _named(service.visibility))]),
    JoinedIndex([Index(SERVICE_ENTRIES, lambda entry: _named(entry.services[0].visibility) if entry.services else [])]),
)
_SOURCE_SELECTORS = route_index(_source_selectors, using=SelectorIndex)
_CALLER_SELECTORS = policy_index(
    lambda rule: [((rule.meta.namespace, rule.selector), rule.selector)] if rule.selector else [], SelectorIndex
)
_COMPARED_LABELS = policy_index(lambda rule: [(None, names)] if (names := frozenset(compared_labels(rule))) else [])
_NODE_LOCAL = Index(SERVICES, lambda service: [(None, (HOSTNAME_LABEL,))] if service.is_node_local else [])
_SELECTED_TOPOLOGY = (
    route_index(lambda routes: _topology_in(match.source_labels for match in routes.contexts())),
    policy_index(lambda rule: _topology_in([rule.selector or frozenset()])),
)


@query
def _compared(db: Database, on_node: bool) -> frozenset[str]:
    """A node's proxy has clusters of its own for the endpoints on its node."""
    return distributed_labels(db).union(
        *_COMPARED_LABELS.find(db, None), *(() if on_node else db.find(_NODE_LOCAL, None))
    )


@query
def _selected_topology(db: Database) -> frozenset[str]:
    return frozenset(name for index in _SELECTED_TOPOLOGY for name in index.find(db, None))


def caller_labels(db: Database, pod: Pod) -> Labels:
    """A pod's labels, with those of its topology labels by which some rule picks callers."""
    if not (selected := _selected_topology(db)):
        return pod.labels
    own = {name for name, _ in pod.labels}
    return frozenset(label for label in labels_in_place(db, pod) if label[0] in selected or label[0] in own)


def selectors_of(db: Database, namespace: str, labels: Labels) -> list[Labels]:
    """Those in routes and backend policies that pick a caller."""
    return _SOURCE_SELECTORS.find(db, (None, labels)) + _CALLER_SELECTORS.find(db, (namespace, labels))


@query
def _selected_by(db: Database, namespace: str, labels: Labels) -> Labels:
    """Enough of the labels to match every selector that they match. No other selector can match those."""
    return frozenset[tuple[str, str]]().union(*selectors_of(db, namespace, labels))


@query
def _picks(db: Database, namespace: str, in_scope: str, imports: tuple[Imports, ...]) -> frozenset[tuple[str, str]]:
    """The hosts for which the proxy's namespace or its imports lead to another definition than its scope would."""
    picks = set()
    for host in contested_hosts(db):
        visible = [service for service in definitions(db, host) if service.visibility.includes(namespace)]
        imported = [
            service for service in visible if any(own.has_service(service.meta.namespace, host) for own in imports)
        ]
        if (picked := preferred(imported, namespace)) and picked != preferred(visible, in_scope):
            picks.add((host, picked.meta.namespace))
    return frozenset(picks)


@query
def _namespace_in_scope(db: Database, namespace: str) -> str:
    return namespace if any(index.find(db, namespace) for index in _SINGLED_OUT) else ""


def namespace_scope(db: Database, namespace: str) -> Scope:
    """That of a sidecar there which nothing selects."""
    in_scope = _namespace_in_scope(db, namespace)
    picks = _picks(db, namespace, in_scope, (EVERYTHING,))
    return Scope(in_scope, picks=picks) if in_scope or picks else PUBLIC


def _account_in_scope(db: Database, proxy: Proxy, pod: Pod) -> str | None:
    account = reviewed_account(db, proxy.namespace, pod.service_account, proxy.is_gateway)
    return account and (account if proxy.is_gateway or client_secrets(db, proxy.namespace, pod.labels, False) else "")


@query
def scope_of(db: Database, proxy: Proxy) -> Scope:
    pod, compared = pod_of(db, proxy), _compared(db, proxy.node is not None)
    if proxy.node is not None:
        pod = Pod(pod.key, frozenset(), node=proxy.node)
    # With no name at all, it would be sent a node-local Service's endpoints on every node.
    own = {HOSTNAME_LABEL: ""} | dict(labels_in_place(db, pod)) if compared else {}
    place = frozenset(label for label in own.items() if label[0] in compared)
    if proxy.node is not None:
        return replace(NODE, place=place)
    namespace = proxy.namespace if proxy.is_gateway else _namespace_in_scope(db, proxy.namespace)
    gets_keys = proxy.is_gateway and proxy.is_authenticated
    granted = client_certificates(db, namespace, pod.labels, pod.service_account) if gets_keys else frozenset()
    return Scope(
        namespace=namespace,
        labels=_selected_by(db, proxy.namespace, caller_labels(db, pod)),
        picks=_picks(db, proxy.namespace, namespace, tuple(egress.imports for egress in egress_of(db, proxy)[0])),
        place=place,
        is_gateway=proxy.is_gateway,
        has_keys=proxy.is_authenticated,
        is_ipv6_only=proxy.is_ipv6_only,
        account=_account_in_scope(db, proxy, pod) if proxy.is_authenticated else None,
        headers=frozenset(own for own in listener_config_of(db, proxy).headers if own[0] in _HEADERS_IN_SCOPE),
        client_certificates=granted,
    )

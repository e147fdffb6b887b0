"""Whether the workloads, hosts, ports and subsets that an object names exist.

Workloads are seen without what tells replicas apart, so that pod churn stops at these queries.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.keys import (
    DESTINATION_RULE,
    KUBERNETES_GATEWAY,
    POD,
    SERVICE,
    SERVICE_ENTRY,
    GroupKind,
    ObjectKey,
)
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.config.label_selector import NAME_LABEL
from controlplane.config.mesh.mesh_config import MeshConfig
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.route_set import Destination
from controlplane.config.schema.spec import SLIP, likely_field
from controlplane.incremental import Database, Index, Part, for_each, query
from controlplane.model.proxy import Scope
from controlplane.model.value import Labels
from controlplane.model.words import label_text, short_host
from controlplane.translate.checks import hints
from controlplane.translate.proxies.routes import destination_port
from controlplane.translate.registry.endpoints import (
    Backend,
    Workload,
    backend_parts,
    picks_any,
    pod_traits,
    workload_traits,
)
from controlplane.translate.registry.gateway_pods import gateway_selectors
from controlplane.translate.registry.services import definitions, resolve, service_namespaces, service_spelt
from controlplane.translate.registry.workloads import any_replica
from controlplane.translate.routing.backend_policies import backend_policies, subsets_of
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.tables import (
    KUBERNETES_GATEWAYS,
    NAMESPACES,
    SERVICES,
    mesh_config,
    mesh_config_key,
    settings,
)

_NAMESPACE_NAMES = Index(NAMESPACES, lambda namespace: [(None, dict(namespace.labels)[NAME_LABEL])])


def _any_like(workload: Workload) -> Workload:
    return any_replica(workload) if isinstance(workload, Pod) else replace(workload, address="")


def _labels(workload: Workload) -> Labels:
    return workload.labels


def any_of(kind: GroupKind, namespace: str = "") -> ObjectKey:
    return kind.key(namespace, "")


@query
def pods_like(db: Database, namespace: str, selector: Labels) -> frozenset[Pod]:
    return pod_traits(db, namespace, selector, any_replica)


def pods_or_likely(db: Database, namespace: str, selector: Labels) -> Iterable[Pod]:
    """With no such pod yet, the selector says what any that comes will be like."""
    return pods_like(db, namespace, selector) or [Pod(any_of(POD, namespace), selector)]


@query
def labels_behind(db: Database, service: Service) -> frozenset[Labels]:
    return workload_traits(db, service, _labels)


@query
def _servers_in(_: Database, part: Part[Backend]) -> set[tuple[Workload, int]]:
    return {(_any_like(backend.workload), backend.endpoint.port) for backend in part.items if backend.workload}


@query
def servers_of(db: Database, service: Service, port: int) -> frozenset[tuple[Workload, int]]:
    """Each with the port that it is reached on."""
    return frozenset[tuple[Workload, int]]().union(*for_each(db, _servers_in, backend_parts(db, service, port)))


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


def check_selector(db: Database, selector: Labels | None, path: FieldPath, report: Report, note: str = "") -> None:
    namespace = report.subject.namespace
    if selector and not picks_any(db, namespace, selector):
        message = f"no pod in {namespace} has the labels {label_text(selector)}"
        hint = "; ".join(filter(None, (note, hints.for_selector(db, namespace, selector))))
        report.add(Code.NO_PODS, path, message, hint, [any_of(POD, namespace)])


def check_gateways(db: Database, names: Iterable[str], path: FieldPath, report: Report) -> None:
    """For the Gateways that a policy targets. Pods with the name label need no Gateway to enforce it."""
    namespace = report.subject.namespace
    for name in names:
        if any(picks_any(db, namespace, selector) for selector in gateway_selectors(db, namespace, name)):
            continue
        if (gateway := db.get(KUBERNETES_GATEWAYS, key := KUBERNETES_GATEWAY.key(namespace, name))) is None:
            hint = "put the policy in the namespace of its Gateway; for one of Istio's Gateways, use a selector"
            report.add(Code.MISSING_GATEWAY, path, f"the Gateway API has no {key}", hint, [key])
        elif gateway.service_hosts or not settings(db).derives_endpoints:  # No file holds a Gateway's own pods.
            hint = "the policy holds as soon as it has one; the Gateway's status says why it has none"
            report.add(Code.NO_PODS, path, f"{key} has no pods yet", hint, [any_of(POD, namespace)])


def check_mesh_wide_selector(db: Database, selector: Labels, report: Report) -> None:
    namespaces = _everywhere(db, report.subject.namespace)
    if selector and not any(picks_any(db, namespace, selector) for namespace in namespaces):
        message = f"no pod has the labels {label_text(selector)}"
        hint = hints.for_mesh_wide_selector(db, report.subject, selector)
        report.add(Code.NO_PODS, ("spec", "selector"), message, hint, [any_of(POD)])


_DEFINERS = policy_index(
    lambda rule: [((short_host(rule.host), subset.name), (rule.meta.key, rule.host)) for subset in rule.subsets],
)


def home_scope(meta: Meta, visibility: Visibility, labels: Labels | None = None) -> Scope:
    """The scope to judge an object in: its own namespace's, unless it is meant only for others."""
    is_for_others = not visibility.includes(meta.namespace)
    namespace = min(visibility.namespaces) if is_for_others and visibility.namespaces else meta.namespace
    return Scope(namespace, labels or frozenset())


def _proxies_of(scope: Scope) -> str:
    kind = "gateways" if scope.is_gateway else "proxies"
    return f"{kind} in {scope.namespace or 'other namespaces'}"


def source_of(host: str, namespace: str) -> ObjectKey:
    """What would define a host that a rule in the namespace names."""
    name, _, rest = host.partition(".")
    own, is_service, _ = rest.partition(".svc.")
    return SERVICE.key(own, name.strip("*")) if is_service else any_of(SERVICE_ENTRY, namespace)


def _unless_domain_differs(db: Database, written: str, service: Service) -> list[ObjectKey]:
    """The settings, if they could make this the Service's host by naming another cluster domain."""
    domain, own = written.partition(".svc.")[2], service.meta.naming.cluster_domain
    return [] if own.startswith(domain) or likely_field(domain, [own], SLIP) else [mesh_config_key(db)]


def missing_host_hint(db: Database, host: str, namespace: str) -> str:
    """For a host that nothing defines, as an object in the namespace names it."""
    source = source_of(host, namespace)
    if not source.is_a(SERVICE):
        return hints.for_entry(db, namespace, host)
    may_be_left_out = source.namespace != namespace and mesh_config(db).discovery.selectors
    if may_be_left_out and source.namespace not in service_namespaces(db):
        return f"see whether discoverySelectors leave out {source.namespace}"
    return hints.for_service(db, namespace, source, host)


def report_missing_host(db: Database, scope: Scope, host: str, path: FieldPath, report: Report, cost: str = "") -> None:
    namespace, cost = report.subject.namespace, f"; {cost}" if cost else ""
    source = source_of(host, namespace)
    if hidden := definitions(db, host):
        message = f"{hidden[0].meta.key} is not exported to {_proxies_of(scope)}{cost}"
        report.add(Code.MISSING_HOST, path, message, "widen its exportTo")
    elif meant := service_spelt(db, host, namespace):
        report.add(Code.MISSING_HOST, path, f"there is no Service {host}{cost}", f"write {meant.host}")
    elif meant := db.get(SERVICES, source):
        absent = _unless_domain_differs(db, host, meant)
        report.add(Code.MISSING_HOST, path, f"there is no Service {host}{cost}", f"write {meant.host}", absent)
    else:
        message = f"there is no {source.kind} {'' if source.name else 'for '}{host}{cost}"
        report.add(Code.MISSING_HOST, path, message, missing_host_hint(db, host, namespace), [source])


def _check_subset(db: Database, scope: Scope, service: Service, to: Destination, cost: str, report: Report) -> bool:
    known = subsets_of(backend_policies(db, scope, service))
    if not to.subset or to.subset in known:
        return True
    home = service.meta.namespace
    alike = _DEFINERS.find(db, (short_host(service.host), to.subset))
    absent = [any_of(DESTINATION_RULE, home)]
    absent += (key for _, host in alike for key in _unless_domain_differs(db, host, service))
    if definers := [key for key, host in alike if host == service.host]:
        message = f"{definers[0]} has the subset {to.subset}, but does not apply to all {_proxies_of(scope)}; {cost}"
        hint = f"define the subset in {home} for all, or narrow this rule with exportTo or sourceLabels"
    else:
        message = f"no DestinationRule defines the subset {to.subset} of {to.host}; {cost}"
        hint = hints.choices(to.subset, known, "its subsets are", "add the subset to a DestinationRule for the host")
    report.add(Code.MISSING_SUBSET, (*to.path, "subset"), message, hint, absent)
    return False


def check_destination(
    db: Database, scopes: Iterable[Scope], to: Destination, called_ports: Iterable[int], cost: str, report: Report
) -> None:
    """Reports the first of the scopes in which the traffic goes nowhere."""
    for scope in scopes:
        service = resolve(db, scope, to.host)
        if service is None:
            report_missing_host(db, scope, to.host, (*to.path, "host"), report, cost)
            return
        ports = {destination_port(to, service, called) for called in (0, *called_ports)} - {0}
        lacking = [port for port in ports if not service.port(port)]
        for port in lacking:
            hint = (
                f"set port.number to one of {[own.number for own in service.ports]}"
                if service.ports
                else f"add a TCP port to {service.meta.key}"
            )
            report.add(Code.MISSING_PORT, (*to.path, "port"), f"{to.host} has no port {port}; {cost}", hint)
        if not _check_subset(db, scope, service, to, cost, report) or lacking:
            return


def check_settings(db: Database, _: MeshConfig, report: Report) -> None:
    key = mesh_config_key(db)
    if report.subject != key:
        report.add(
            Code.NO_EFFECT,
            ("metadata", "namespace"),
            f"the mesh's settings are in {key}",
            f"move these to {key.namespace}",
        )

"""Whether the host, port and subset that a rule names exist for the proxies that obey it."""

from collections.abc import Iterable

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.keys import DESTINATION_RULE, SERVICE, SERVICE_ENTRY, ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.route_set import Destination
from controlplane.config.schema.spec import SLIP, likely_field
from controlplane.incremental import Database
from controlplane.model.scope import Scope
from controlplane.model.value import Labels
from controlplane.translate.checks.workloads import any_of
from controlplane.translate.mesh_settings import mesh_config, mesh_config_key
from controlplane.translate.proxies.routes import destination_port
from controlplane.translate.registry.services import definitions, resolve, service_spelt
from controlplane.translate.routing.backend_policies import backend_policies, subsets_of
from controlplane.translate.routing.inputs import policy_index
from controlplane.translate.tables import SERVICES


def _without_domain(host: str) -> str:
    return host.partition(".svc.")[0]


_DEFINERS = policy_index(
    lambda rule: [((_without_domain(rule.host), subset.name), (rule.meta.key, rule.host)) for subset in rule.subsets],
)


def home_scope(meta: Meta, visibility: Visibility, labels: Labels | None = None) -> Scope:
    """The scope to judge an object in: its own namespace's, unless it is meant only for others."""
    is_for_others = not visibility.includes(meta.namespace)
    namespace = min(visibility.namespaces) if is_for_others and visibility.namespaces else meta.namespace
    return Scope(namespace, labels or frozenset())


def proxies_of(scope: Scope) -> str:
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


def report_missing_host(db: Database, scope: Scope, host: str, path: FieldPath, report: Report, cost: str = "") -> None:
    namespace, cost = report.subject.namespace, f"; {cost}" if cost else ""
    source = source_of(host, namespace)
    if hidden := definitions(db, host):
        message = f"{hidden[0].meta.key} is not exported to {proxies_of(scope)}{cost}"
        report.add(Code.MISSING_HOST, path, message, "widen its exportTo")
    elif meant := service_spelt(db, host, namespace):
        report.add(Code.MISSING_HOST, path, f"there is no Service {host}{cost}", f"write {meant.host}")
    elif meant := db.get(SERVICES, source):
        absent = _unless_domain_differs(db, host, meant)
        report.add(Code.MISSING_HOST, path, f"there is no Service {host}{cost}", f"write {meant.host}", absent)
    else:
        message = f"there is no {source.kind} {'' if source.name else 'for '}{host}{cost}"
        may_be_left_out = mesh_config(db).discovery.selectors and source.namespace != namespace
        hint = f"see whether discoverySelectors leave out {source.namespace}" if may_be_left_out else ""
        report.add(Code.MISSING_HOST, path, message, hint, [source])


def _check_subset(db: Database, scope: Scope, service: Service, to: Destination, cost: str, report: Report) -> bool:
    known = subsets_of(backend_policies(db, scope, service))
    if not to.subset or to.subset in known:
        return True
    home = service.meta.namespace
    alike = _DEFINERS.find(db, (_without_domain(service.host), to.subset))
    absent = [any_of(DESTINATION_RULE, home)]
    absent += (key for _, host in alike for key in _unless_domain_differs(db, host, service))
    if definers := [key for key, host in alike if host == service.host]:
        message = f"{definers[0]} has the subset {to.subset}, but does not apply to all {proxies_of(scope)}; {cost}"
        hint = f"define the subset in {home} for all, or narrow this rule with exportTo or sourceLabels"
    else:
        message = f"no DestinationRule defines the subset {to.subset} of {to.host}; {cost}"
        hint = f"did you mean {likely}?" if (likely := likely_field(to.subset, known)) else ""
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
            hint = f"set port.number to one of {[own.number for own in service.ports]}" if service.ports else ""
            report.add(Code.MISSING_PORT, (*to.path, "port"), f"{to.host} has no port {port}; {cost}", hint)
        if not _check_subset(db, scope, service, to, cost, report) or lacking:
            return

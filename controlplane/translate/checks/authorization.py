"""Checks of security policies: their selectors, their ports and the mesh's settings that they depend on."""

from typing import NamedTuple

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.authorization_policy import DENIES_MATCHES, AuthorizationPolicy, rule_position
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.request_authentication import REFUSES_TOKENS, RequestAuthentication
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.mesh.mesh_config import JWKS_ROOTS
from controlplane.config.meta import oldest_first
from controlplane.config.rate_limit import RateLimit
from controlplane.config.routing.listener import Traffic
from controlplane.incremental import Database, query
from controlplane.model.access_rule import HTTP_ONLY, AccessRule
from controlplane.model.value import Labels
from controlplane.model.words import label_text
from controlplane.translate.checks import no_proxy, references
from controlplane.translate.checks.no_proxy import TargetedPolicy, named_ports
from controlplane.translate.proxies.auth_policy import authorizer_cluster
from controlplane.translate.proxies.clusters import service_called
from controlplane.translate.proxies.scope import namespace_scope
from controlplane.translate.registry.gateway_pods import target_selectors
from controlplane.translate.registry.workloads import exposed_ports, gateway_workload, sidecar_for
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.security.policies import peer_authentications_in
from controlplane.translate.tables import DISCOVERED_KEYS, authorizer_named, jwks_roots, mesh_config_key, settings


class WorkloadPorts(NamedTuple):
    """The `declared` have filter chains, and the `opaque` no HTTP. `mapped` says where each Service's port leads."""

    served: set[int]
    declared: set[int]
    opaque: set[int]
    mapped: dict[int, str]


def declared_ports(db: Database, pod: Pod) -> dict[int, bool]:
    """Whether each is opaque."""
    if pod.is_gateway:
        merged = merged_listeners(db, gateway_workload(db, pod)).ports
        return {port.port: any(listener.traffic is not Traffic.HTTP for listener in port.listeners) for port in merged}
    sidecar = sidecar_for(db, pod.key.namespace, pod.labels)
    if sidecar and sidecar.ingress:
        return {ingress.port: ingress.protocol.is_opaque for ingress in sidecar.ingress}
    ports = (exposure for exposure in reversed(exposed_ports(db, pod)) if exposure.target not in pod.excluded_ports)
    return {exposure.target: exposure.port.protocol.is_opaque for exposure in ports}


@query
def _pod_ports(db: Database, pod: Pod) -> WorkloadPorts:
    declared, exposed = declared_ports(db, pod), exposed_ports(db, pod)
    served = {*declared, *(exposure.target for exposure in exposed), *(number for _, number in pod.named_ports)}
    meanings = ((port.number, f"{service.meta.key}, which leads it to {target}") for service, port, target in exposed)
    opaque = {port for port, is_opaque in declared.items() if is_opaque}
    return WorkloadPorts(served, set(declared), opaque, dict(sorted(meanings, reverse=True)))


@query
def workload_ports(db: Database, namespace: str, selector: Labels) -> WorkloadPorts:
    found = WorkloadPorts(set(), set(), set(), {})
    for pod in references.pods_or_likely(db, namespace, selector):
        served, declared, opaque, mapped = _pod_ports(db, pod)
        found.served.update(served)
        if pod.has_sidecar or pod.is_gateway or pod.labels == selector:
            found.declared.update(declared)
            found.opaque.update(opaque)
        for port, meaning in mapped.items():
            found.mapped[port] = min(meaning, found.mapped.get(port, meaning))
    return found


def places_of(db: Database, policy: TargetedPolicy | RateLimit) -> list[tuple[str, Labels]]:
    """Each namespace that it applies in, with each of its selectors."""
    target, own = policy.target, policy.meta.namespace
    namespaces = references.with_servers(db, own) if target.is_mesh_wide else (own,)
    return [(namespace, selector) for namespace in namespaces for selector in target_selectors(db, own, target)]


def check_port(port: int, workloads: list[WorkloadPorts], path: FieldPath, report: Report) -> bool:
    """Says whether it has reported the port."""
    meanings = [workload.mapped[port] for workload in workloads if port in workload.mapped]
    if meanings and not any(port in workload.served for workload in workloads):
        message = f"{port} is a port of {meanings[0]}; no connection arrives on {port}"
        report.add(Code.SERVICE_PORT_IN_POLICY, path, message, "write the targetPort")
        return True
    return False


def check_target(db: Database, policy: TargetedPolicy | RateLimit, report: Report) -> None:
    target = policy.target
    references.check_gateways(db, target.gateways, ("spec",), report)
    selectors = () if target.gateways else target.selectors
    for selector in selectors:
        if target.is_mesh_wide:
            references.check_mesh_wide_selector(db, selector, report)
        else:
            references.check_selector(db, selector, ("spec", "selector"), report)
    no_proxy.check(db, policy, report)
    no_proxy.check_istios_gateways(db, policy, report)


def _check_provider(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    path, authorizer = ("spec", "provider", "name"), authorizer_named(db, policy.provider)
    scope, settings_key = namespace_scope(db, policy.meta.namespace), mesh_config_key(db)
    if authorizer is None:
        message = f"there is no provider {policy.provider}; {DENIES_MATCHES}"
        hint = f"add it to extensionProviders in {settings_key}"
        report.add(Code.MISSING_PROVIDER, path, message, hint, [settings_key])
    elif service_called(db, scope, authorizer.host, settings(db).namespace) is None:
        references.report_missing_host(db, scope, authorizer.host, path, report, DENIES_MATCHES)
    elif authorizer_cluster(db, scope, authorizer) is None:
        protocol = "gRPC" if authorizer.is_grpc else "HTTP"
        message = f"{authorizer.host} has no {protocol} port {authorizer.port} to call; {DENIES_MATCHES}"
        hint = f"name the port {protocol.lower()}, in a Service that has endpoints and is not balanced by PASSTHROUGH"
        report.add(Code.MISSING_PORT, path, message, hint)


def _part_for_http(rule: AccessRule) -> AccessRule:
    """The operations that are written with a condition that TCP lacks."""
    if any(condition.attribute in HTTP_ONLY for group in rule.sources for condition in group):
        return rule
    operations = (group for group in rule.operations if any(condition.attribute in HTTP_ONLY for condition in group))
    return AccessRule(rule.name, rule.sources, tuple(operations))


def _check_ports(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    authorizer = authorizer_named(db, policy.provider) if policy.provider else None
    refuses = not policy.is_dry_run and (policy.action == "DENY" or (authorizer and not authorizer.is_grpc))
    for rule in policy.rules:
        for_http, named = _part_for_http(rule), named_ports(rule)
        if not (named or (refuses and for_http.operations)):
            continue
        path = ("spec", "rules", rule_position(rule))
        workloads = [workload_ports(db, *place) for place in places_of(db, policy)]
        for port in named:
            check_port(port, workloads, path, report)
        blocked = sorted({port for workload in workloads for port in workload.opaque if for_http.may_match_port(port)})
        if refuses and blocked:
            listed = ", ".join(map(str, blocked[:10])) + (" and more" if blocked[10:] else "")
            message = f"on TCP the rule's HTTP conditions do not count, so it also refuses connections to port {listed}"
            report.add(Code.DENIES_TCP, path, message, "list the HTTP ports under operation.ports")


def check_policy(db: Database, policy: AuthorizationPolicy, report: Report) -> None:
    check_target(db, policy, report)
    _check_ports(db, policy, report)
    if policy.provider:
        _check_provider(db, policy, report)


def check_request_authentication(db: Database, policy: RequestAuthentication, report: Report) -> None:
    check_target(db, policy, report)
    for rule in policy.rules:
        if rule.uri and rule.uri.is_https and not jwks_roots(db):
            message = f"the control plane knows no certificate authority to verify this with; {REFUSES_TOKENS}"
            hint = f"put one under {JWKS_ROOTS} in {mesh_config_key(db)}"
            report.add(Code.NO_EFFECT, (*rule.path, "jwksUri"), message, hint)
        if rule.discovery and (found := db.get(DISCOVERED_KEYS, rule.discovery)) and found.failure:
            consequence = "the keys that were fetched last stay in use" if found.jwks else REFUSES_TOKENS
            report.add(Code.MISSING_KEYS, (*rule.path, "issuer"), f"{found.failure}; {consequence}", found.hint)


def _older_peer(db: Database, policy: PeerAuthentication) -> PeerAuthentication | None:
    """The oldest at the same level that selects any of the same workloads."""
    namespace, selector = policy.meta.namespace, policy.selector
    pods = references.pods_like(db, namespace, selector) if selector else ()
    workloads = {selector, *(pod.labels for pod in pods)}
    found = (other for labels in workloads for other in peer_authentications_in(db, namespace, labels))
    oldest = oldest_first(other for other in found if bool(other.selector) == bool(selector))[0]
    return None if oldest == policy else oldest


def check_peer_authentication(db: Database, policy: PeerAuthentication, report: Report) -> None:
    namespace, selector = policy.meta.namespace, policy.selector
    hint = "with a selector, a policy in the root namespace applies only there" if policy.meta.is_in_root else ""
    references.check_selector(db, selector, ("spec", "selector"), report, hint)
    no_proxy.check(db, policy, report)
    if not policy.is_unclear and (older := _older_peer(db, policy)):
        workloads = f"pods with {label_text(selector | older.selector)}" if selector else "the same workloads"
        report.add(
            Code.CONFLICT,
            ("spec",),
            f"{older.meta.key} is also for {workloads}, and is used instead",
            "merge the two, or narrow their selectors",
        )
    for port, _ in policy.by_port:
        path = ("spec", "portLevelMtls", str(port))
        check_port(port, [workload_ports(db, namespace, selector)], path, report)

"""`meshctl describe pod`: a pod's proxy, ports and routes, and who may call it."""

import functools
from collections.abc import Iterator

from controlplane.config.istio.authorization_policy import AuthorizationPolicy, rule_position
from controlplane.config.kubernetes.pod import PROXY_LABEL, Pod
from controlplane.model import words
from controlplane.model.access_rule import AccessRules
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.proxy import Proxy
from controlplane.model.tls import spiffe_id
from controlplane.model.words import spelt
from controlplane.translate.mesh_settings import naming
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.proxies.sidecar.egress_scope import hosts_of, namespace_imports
from controlplane.translate.registry.endpoints import backends, usable_backends
from controlplane.translate.registry.services import service_at
from controlplane.translate.registry.sidecars import egress_of, sidecar_of, sidecars_for
from controlplane.translate.registry.unprotected import cause_of
from controlplane.translate.registry.workloads import serves_node, services_selecting
from controlplane.translate.security.mutual_tls import policies_in
from controlplane.translate.security.policies import authentications_for, policies_for
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.protection import policies_of
from meshctl.inputs.provenance import outbound_policy_source, pod_source
from meshctl.inputs.raw import text_at
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.tools.describe import gateway
from meshctl.tools.describe.ports import pod_ports
from meshctl.tools.describe.result import DEFAULT, Cause, Description, Sections, Setting, sources_in
from meshctl.tools.describe.routes import route_tables, routes_into
from meshctl.tools.describe.ways import Caller, caller_of, ways_of


def describe_pod(mesh: CompiledMesh, pod: Pod) -> Description:
    proxy = mesh.proxy_of(pod)
    sections: Sections = {"workload": list(_workload(mesh, pod, proxy)), "ports": list(pod_ports(mesh, pod, proxy))}
    caller = proxy and caller_of(mesh, proxy)
    if caller and caller.edge:
        sections["servers"] = list(gateway.servers(mesh, caller.edge))
        sections["routes"] = list(route_tables(mesh, ways_of(mesh, caller, ())))
    else:
        sections["incoming"] = _incoming(mesh, pod)
    if proxy and caller:
        sections["authorization"] = list(authorization(mesh, pod, auth_policy_of(mesh.db, proxy)))
        sections["tokens"] = list(issuers(mesh, pod))
        if caller.edge:
            sections["overruled"] = list(gateway.overruled_servers(mesh, caller.edge))
        else:
            sections["outbound"] = list(_outbound(mesh, proxy, caller))
            sections["overruled"] = list(_overruled(mesh, pod, sections["ports"]))
    return Description("Pod", pod_name(pod), sections)


def _workload(mesh: CompiledMesh, pod: Pod, proxy: Proxy | None) -> Iterator[Setting]:
    is_planned, source = is_synthetic(pod.addresses[0]), pod_source(mesh, pod)
    if serves_node(mesh.db, pod):
        yield Setting("proxy", "node", source, f"see `meshctl render --proxy node/{pod.node}`")
    elif proxy is None:
        yield Setting("proxy", "none", source, "no policy protects the pod, and no rule steers its calls")
        cause = cause_of(mesh.db, pod)
        yield Setting("why", "", note=f"such pods get no sidecar from meshctl, because {cause.why}")
        for key in policies_of(mesh.db, pod):
            yield Setting("not enforced", key.kind, mesh.source(key))
    else:
        if proxy.is_authenticated and not is_planned:
            source = pod_source(mesh, pod, "metadata", "labels", PROXY_LABEL)
        note = "once it runs" if is_planned else ""
        yield Setting("proxy", "gateway" if proxy.is_gateway else "sidecar", source, note)
        if proxy.is_authenticated:
            is_named = text_at(mesh.raw(pod.key), "spec", "serviceAccountName")
            identity = spiffe_id(proxy.trust_domain, pod.key.namespace, pod.service_account)
            yield Setting(
                "identity", identity, pod_source(mesh, pod, "spec", "serviceAccountName") if is_named else DEFAULT
            )
        else:
            yield Setting("identity", "none", note="a proxy that is served from files gets no certificate")
    yield Setting("labels", spelt(pod.labels) or "none")
    if not is_planned:
        yield Setting("addresses", ", ".join(pod.addresses))
        yield Setting("state", "terminating" if pod.is_terminating else "ready" if pod.is_ready else "not ready")


def _incoming(mesh: CompiledMesh, pod: Pod) -> list[Setting]:
    """The routes that have the pod among the endpoints of one of their clusters."""
    hosts = {service.host for service in services_selecting(mesh.db, pod.key.namespace, pod.labels)}

    @functools.cache
    def clusters(caller: Caller) -> set[str]:
        found = set()
        for service in filter(None, (service_at(mesh.db, caller.scope, host) for host in hosts)):
            candidates = backends(mesh.db, service)
            for name, outbound in service_clusters(mesh.db, caller.scope, service.host).items():
                if any(each.workload == pod for each in usable_backends(candidates, outbound.port, outbound.labels)):
                    found.add(name)
        return found

    if found := list(routes_into(mesh, hosts, lambda caller, way: not clusters(caller).isdisjoint(way.clusters()))):
        return found
    if not hosts:
        return [Setting("none", "", note="no Service selects the pod")]
    if not pod.is_ready or pod.is_terminating:
        return [Setting("none", "", note="the pod is not ready")]
    elsewhere = routes_into(mesh, hosts, lambda caller, way: way.host in hosts and not caller.edge)
    return [
        Setting("none", "", note="no route leads to the pod; these are its Services' routes", settings=tuple(elsewhere))
    ]


def _outbound(mesh: CompiledMesh, proxy: Proxy, caller: Caller) -> Iterator[Setting]:
    sidecar, policy = sidecar_of(mesh.db, proxy), egress_of(mesh.db, proxy)[1]
    if sidecar:
        yield Setting("Sidecar", f"{sidecar.meta.namespace}/{sidecar.meta.name}", mesh.source(sidecar.meta.key))
    for egress in caller.listeners:
        hosts = {host for part in namespace_imports(mesh.db, caller.scope, egress) for host in hosts_of(mesh.db, part)}
        entries = sorted(f"{'~' * each.is_excluded}{each.namespace}/{each.pattern}" for each in egress.imports.entries)
        is_written = sidecar and sidecar.egress is not None
        source: Cause = mesh.source(sidecar.meta.key, "spec", "egress") if sidecar and is_written else DEFAULT
        name = "reach" if egress.is_for_every_port else f"reach on {egress.port or egress.bind}"
        yield Setting(name, ", ".join(entries) or "nothing", source, f"{len(hosts)} host{'s' * (len(hosts) != 1)}")
    source = outbound_policy_source(mesh, proxy) or DEFAULT
    via = f"through {words.short_host(policy.via.host)}:{policy.via.port}" if policy.via else ""
    yield Setting("unknown hosts", "ALLOW_ANY" if policy.allows_any else "REGISTRY_ONLY", source, via)


def _overruled(mesh: CompiledMesh, pod: Pod, ports: list[Setting]) -> Iterator[Setting]:
    namespace, sidecars = pod.key.namespace, sidecars_for(mesh.db, pod.key.namespace, pod.labels)
    for loser in sidecars[1:]:
        yield Setting("Sidecar", f"{sidecars[0].meta.key} is used instead", mesh.source(loser.meta.key))
    deciding = {source.key for source in sources_in(ports)}
    mesh_wide = (each for each in policies_in(mesh.db, naming(mesh.db).root_namespace) if not each.selector)
    for policy in dict.fromkeys((*policies_in(mesh.db, namespace), *mesh_wide)):
        if policy.selector <= pod.labels and policy.meta.key not in deciding:
            yield Setting("mutual TLS", policy.mode, mesh.source(policy.meta.key), "it decides no port's mode")


def authorization(mesh: CompiledMesh, pod: Pod, auth: AuthPolicy) -> Iterator[Setting]:
    policies = policies_for(mesh.db, pod.key.namespace, pod.labels)
    stages = [
        *(("CUSTOM", check.rules, f"asks {check.authorizer.name}") for check in auth.checks),
        *((action, rules, "a dry run, which is only logged") for action, rules in auth.dry_runs),
        ("AUDIT", auth.audit, ""),
        ("DENY", auth.deny, ""),
        ("ALLOW", auth.allow or (), ""),
    ]
    for action, rules, note in stages:
        for policy in policies:
            if own := tuple(_rules(mesh, policy, rules)):
                why = f"its provider {policy.provider} cannot be asked" if policy.action != action else note
                yield Setting(action, _name(policy), mesh.source(policy.meta.key), why, own)
    for policy in policies:
        if not policy.rules:
            yield Setting(policy.action, _name(policy), mesh.source(policy.meta.key), "it matches nothing")
    if auth.allow is None:
        yield Setting("otherwise", "allow", DEFAULT, "no ALLOW policy selects the pod")
    else:
        yield Setting("otherwise", "deny", note="an ALLOW policy selects the pod")


def _name(policy: AuthorizationPolicy) -> str:
    return f"{policy.meta.namespace}/{policy.meta.name}"


def _rules(mesh: CompiledMesh, policy: AuthorizationPolicy, in_force: AccessRules) -> Iterator[Setting]:
    names = {rule.name for rule in policy.rules}
    for rule in (rule for rule in in_force if rule.name in names):
        position = rule_position(rule)
        source = mesh.source(policy.meta.key, "spec", "rules", position)
        yield Setting(f"rule {position}", words.access_rule(rule), source)


def issuers(mesh: CompiledMesh, pod: Pod) -> Iterator[Setting]:
    for policy in authentications_for(mesh.db, pod.key.namespace, pod.labels):
        for rule in policy.rules:
            issuer = rule.issuer
            keys = rule.uri.text if rule.uri else "inline" if issuer.keys else "none"
            details = (
                Setting("keys", keys, note="every token is refused" if keys == "none" else ""),
                Setting("audiences", ", ".join(issuer.audiences) or "any"),
                Setting("read from", ", ".join(f"{each.kind} {each.name}" for each in issuer.locations)),
                Setting("token", "required" if issuer.is_required else "optional"),
            )
            source = mesh.source(policy.meta.key, "spec", "jwtRules", rule.position)
            yield Setting("issuer", issuer.name or "any", source, settings=details)

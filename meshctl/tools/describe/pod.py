"""`meshctl describe pod`: a pod's proxy, ports and routes, who may call it, and a gateway's servers."""

import functools
from collections.abc import Iterator

from controlplane.config.kubernetes.pod import PROXY_LABEL, Pod
from controlplane.explain import workloads
from controlplane.explain.diagnostics import overruled_listeners
from controlplane.explain.routes import Caller, caller_of, effective_routes
from controlplane.explain.services import clusters_of_pod, hosts_of_pod
from controlplane.model import words
from controlplane.model.proxy import Proxy
from controlplane.model.tls import spiffe_id
from controlplane.model.words import label_text
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.raw import text_at
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.output.terminal import counted
from meshctl.tools.describe.ports import port_settings
from meshctl.tools.describe.proxy_settings import proxy_settings
from meshctl.tools.describe.rate_limits import rate_limits
from meshctl.tools.describe.result import DEFAULT, Description, Sections, Setting, overruled_settings, sources_in
from meshctl.tools.describe.routes import route_tables, routes_into
from meshctl.tools.describe.servers import servers
from meshctl.tools.describe.telemetry import telemetry


def describe_pod(mesh: CompiledMesh, pod: Pod) -> Description:
    proxy = mesh.proxy_of(pod)
    sections: Sections = {"workload": list(_workload(mesh, pod, proxy)), "ports": list(port_settings(mesh, pod, proxy))}
    caller = proxy and caller_of(mesh.db, proxy)
    if proxy and caller and caller.gateway:
        sections["servers"] = list(servers(mesh, proxy))
        sections["routes"] = list(route_tables(mesh, effective_routes(mesh.db, caller)))
    else:
        sections["incoming"] = _incoming(mesh, pod)
    if proxy and (own := list(proxy_settings(mesh, pod, proxy))):
        sections["settings"] = own
    if proxy and (reported := list(telemetry(mesh, proxy))):
        sections["telemetry"] = reported
    if proxy and caller:
        sections["authorization"] = list(_authorization(mesh, pod, proxy))
        sections["tokens"] = list(_issuers(mesh, pod))
        if limits := list(rate_limits(mesh, pod, proxy)):
            sections["limits"] = limits
        if caller.gateway:
            sections["overruled"] = overruled_settings(mesh, overruled_listeners(mesh.db, proxy))
        else:
            sections["outbound"] = list(_outbound(mesh, pod, proxy))
            sections["overruled"] = list(_overruled(mesh, pod, proxy, sections["ports"]))
    return Description("Pod", pod_name(pod), sections)


def _workload(mesh: CompiledMesh, pod: Pod, proxy: Proxy | None) -> Iterator[Setting]:
    is_planned, source = is_synthetic(pod.addresses[0]), mesh.pod_source(pod)
    if workloads.served_node(mesh.db, pod):
        yield Setting("proxy", "node", source, f"see `meshctl render --proxy node/{pod.node}`")
    elif proxy is None:
        yield Setting("proxy", "none", source, "no policy protects the pod, and no rule steers its calls")
        cause = workloads.why_no_proxy(mesh.db, pod)
        yield Setting("why", "", note=f"such pods get no sidecar from meshctl, because {cause.text}")
        for key in workloads.protecting_policies(mesh.db, pod):
            yield Setting("not enforced", key.kind, mesh.source(key))
    else:
        if proxy.is_authenticated and not is_planned:
            source = mesh.pod_source(pod, "metadata", "labels", PROXY_LABEL)
        note = "once it runs" if is_planned else ""
        yield Setting("proxy", "gateway" if proxy.is_gateway else "sidecar", source, note)
        if proxy.is_authenticated:
            is_named = text_at(mesh.raw(pod.key), "spec", "serviceAccountName")
            identity = spiffe_id(proxy.trust_domain, pod.key.namespace, pod.service_account)
            yield Setting(
                "identity", identity, mesh.pod_source(pod, "spec", "serviceAccountName") if is_named else DEFAULT
            )
        else:
            yield Setting("identity", "none", note="a proxy that is served from files gets no certificate")
    yield Setting("labels", label_text(pod.labels) or "none")
    if not is_planned:
        yield Setting("addresses", ", ".join(pod.addresses))
        yield Setting("state", "terminating" if pod.is_terminating else "ready" if pod.is_ready else "not ready")


def _incoming(mesh: CompiledMesh, pod: Pod) -> list[Setting]:
    """The routes that have the pod among the endpoints of one of their clusters."""
    hosts = set(hosts_of_pod(mesh.db, pod))

    @functools.cache
    def clusters(caller: Caller) -> set[str]:
        return {name for host in hosts for name in clusters_of_pod(mesh.db, caller.scope, pod, host)}

    if found := list(routes_into(mesh, hosts, lambda caller, route: not clusters(caller).isdisjoint(route.clusters()))):
        return found
    if not hosts:
        return [Setting("none", "", note="no Service selects the pod")]
    if not pod.is_ready or pod.is_terminating:
        return [Setting("none", "", note="the pod is not ready")]
    elsewhere = routes_into(mesh, hosts, lambda caller, route: route.host in hosts and not caller.gateway)
    return [
        Setting("none", "", note="no route leads to the pod; these are its Services' routes", settings=tuple(elsewhere))
    ]


def _outbound(mesh: CompiledMesh, pod: Pod, proxy: Proxy) -> Iterator[Setting]:
    sidecars, listeners, field = workloads.egress_config(mesh.db, pod, proxy)
    yield from (Setting("Sidecar", f"{key.namespace}/{key.name}", mesh.source(key)) for key in sidecars[:1])
    for listener, hosts in listeners:
        entries = sorted(f"{'~' * own.is_excluded}{own.namespace}/{own.pattern}" for own in listener.imports.entries)
        name = "reach" if listener.is_for_every_port else f"reach on {listener.port or listener.bind}"
        yield Setting(name, ", ".join(entries) or "nothing", mesh.locate(field) or DEFAULT, counted(len(hosts), "host"))
    policy, field = workloads.outbound_policy(mesh.db, proxy)
    via = f"through {words.short_host(policy.via.host)}:{policy.via.port}" if policy.via else ""
    mode = "ALLOW_ANY" if policy.allows_any else "REGISTRY_ONLY"
    yield Setting("unknown hosts", mode, mesh.setting_source(field) or DEFAULT, via)


def _overruled(mesh: CompiledMesh, pod: Pod, proxy: Proxy, ports: list[Setting]) -> Iterator[Setting]:
    sidecars = workloads.egress_config(mesh.db, pod, proxy).sidecars
    yield from (Setting("Sidecar", f"{sidecars[0]} is used instead", mesh.source(key)) for key in sidecars[1:])
    deciding = {source.key for source in sources_in(ports)}
    for policy in workloads.peer_authentications(mesh.db, pod):
        if policy.meta.key not in deciding:
            yield Setting("mutual TLS", policy.mode, mesh.source(policy.meta.key), "it decides no port's mode")


def _authorization(mesh: CompiledMesh, pod: Pod, proxy: Proxy) -> Iterator[Setting]:
    for action, key, rules, note in workloads.authorization_rules(mesh.db, pod, proxy):
        details = tuple(
            Setting(f"rule {position}", words.access_rule(rule), mesh.source(key, "spec", "rules", position))
            for position, rule in rules
        )
        yield Setting(action, f"{key.namespace}/{key.name}", mesh.source(key), note, details)
    if workloads.allow_policies(mesh.db, pod):
        yield Setting("otherwise", "deny", note="an ALLOW policy selects the pod")
    else:
        yield Setting("otherwise", "allow", DEFAULT, "no ALLOW policy selects the pod")


def _issuers(mesh: CompiledMesh, pod: Pod) -> Iterator[Setting]:
    for rule, field in workloads.jwt_rules(mesh.db, pod):
        issuer = rule.issuer
        keys = rule.uri.text if rule.uri else rule.discovery or ("inline" if issuer.keys else "none")
        refusal = "every token is refused" if keys == "none" else ""
        details = (
            Setting("keys", keys, note="by OpenID discovery, which is not tried here" if rule.discovery else refusal),
            Setting("audiences", ", ".join(issuer.audiences) or "any"),
            Setting("read from", ", ".join(f"{place.kind} {place.name}" for place in issuer.locations)),
            Setting("token", "required" if issuer.is_required else "optional"),
        )
        yield Setting("issuer", issuer.name or "any", mesh.locate(field), settings=details)

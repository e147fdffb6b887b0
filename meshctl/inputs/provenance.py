"""Which field decides a setting. None, or nothing, is the default."""

from controlplane.config.diagnostics import FieldPath
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy, Subset, TrafficPolicy
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.translate.mesh_settings import mesh_config_key
from controlplane.translate.registry.services import definitions
from controlplane.translate.registry.sidecars import sidecar_of
from controlplane.translate.routing.backend_policies import backend_policies
from controlplane.translate.security.mutual_tls import peer_authentications_for
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.objects import written_key
from meshctl.inputs.raw import at, list_at, map_at
from meshctl.inputs.source import Source
from meshctl.inputs.synthetic_pods import pod_template

# The sections of a `Policy`, and how each is written.
SECTIONS = {
    "balancer": "loadBalancer",
    "pool": "connectionPool",
    "outliers": "outlierDetection",
    "tls": "tls",
    "retry_budget": "retryBudget",
    "proxy_protocol": "proxyProtocol",
    "tunnel": "tunnel",
}
_OF_A_PORT = ("balancer", "pool", "outliers", "tls")


def defining_subset(
    mesh: CompiledMesh, scope: Scope, service: Service, name: str
) -> tuple[BackendPolicy, Subset] | None:
    rules = backend_policies(mesh.db, scope, service)
    return next(((rule, subset) for rule in rules for subset in rule.subsets if subset.name == name), None)


def policy_source(
    mesh: CompiledMesh, scope: Scope, service: Service, port: int, subset: str, section: str
) -> Source | None:
    """`section` is a key of `SECTIONS`."""
    levels: list[tuple[BackendPolicy, FieldPath, TrafficPolicy]] = []
    if (found := defining_subset(mesh, scope, service, subset)) and (own := found[1].policy):
        levels.append((found[0], ("spec", "subsets", found[1].position, "trafficPolicy"), own))
    rules = backend_policies(mesh.db, scope, service)
    levels += [(rule, ("spec", "trafficPolicy"), rule.policy) for rule in rules if rule.policy][:1]
    for rule, path, policy in levels:
        key = rule.meta.key
        if section in _OF_A_PORT and (of_port := dict(policy.by_port).get(port)):
            entries = list_at(at(mesh.raw(key), *path), "portLevelSettings")
            position = next((n for n, each in enumerate(entries) if at(each, "port", "number") == port), 0)
            is_written = getattr(of_port, section)
            return mesh.source(key, *path, "portLevelSettings", position, SECTIONS[section]) if is_written else None
        if getattr(policy.default, section):
            return mesh.source(key, *path, SECTIONS[section])
    return None


def peer_mode_source(mesh: CompiledMesh, pod: Pod, port: int) -> Source | None:
    for policy in reversed(peer_authentications_for(mesh.db, pod.key.namespace, pod.labels)):
        if dict(policy.by_port).get(port, "UNSET") != "UNSET":
            return mesh.source(policy.meta.key, "spec", "portLevelMtls", str(port))
        if policy.mode != "UNSET":
            return mesh.source(policy.meta.key, "spec", *(() if policy.is_unclear else ("mtls", "mode")))
    return None


def outbound_policy_source(mesh: CompiledMesh, proxy: Proxy) -> Source | None:
    if (sidecar := sidecar_of(mesh.db, proxy)) and sidecar.outbound_policy:
        return mesh.source(sidecar.meta.key, "spec", "outboundTrafficPolicy")
    key = mesh_config_key(mesh.db)
    is_written = "outboundTrafficPolicy" in str(at(mesh.raw(key), "data", "mesh"))
    return mesh.source(key, "data", "mesh", "outboundTrafficPolicy") if is_written else None


def subset_source(mesh: CompiledMesh, scope: Scope, service: Service, name: str, *path: str) -> Source | None:
    found = defining_subset(mesh, scope, service, name)
    return found and mesh.source(found[0].meta.key, "spec", "subsets", found[1].position, *path)


def port_source(mesh: CompiledMesh, service: Service, number: int, *path: str) -> Source:
    """Of ServiceEntries that are merged, the oldest that has the port."""
    written = {each.meta.key: each for each in definitions(mesh.db, service.host)}
    for key in (service.meta.key, *service.merged):
        if port := written.get(key, service).port(number):
            return mesh.source(key, "spec", "ports", port.position, *path)
    return mesh.source(service.meta.key, "spec", "ports")


def pod_source(mesh: CompiledMesh, pod: Pod, *path: str) -> Source:
    """A pod that stands in for a workload's is written in that workload's template."""
    owner = mesh.inputs.written.owners.get(pod.key)
    for manifest in reversed(mesh.inputs.files.manifests) if owner else ():
        if owner == written_key(manifest.content) and (template := pod_template(map_at(manifest.content))):
            within = (*template.path, *path)
            return Source(owner, within, manifest.origin.file, manifest.origin.line(within))
    return mesh.source(pod.key, *path)

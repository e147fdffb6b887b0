"""Which field decides a setting. None, or nothing, is the default."""

from controlplane.config.diagnostics import FieldPath
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy, Subset, TrafficPolicy
from controlplane.model.scope import Scope
from controlplane.translate.routing.backend_policies import backend_policies
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import at, list_at
from meshctl.inputs.source import Source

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


def subset_source(mesh: CompiledMesh, scope: Scope, service: Service, name: str, *path: str) -> Source | None:
    found = defining_subset(mesh, scope, service, name)
    return found and mesh.source(found[0].meta.key, "spec", "subsets", found[1].position, *path)

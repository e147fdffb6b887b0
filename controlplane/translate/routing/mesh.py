"""Which rules apply to a host, and in what order."""

from collections.abc import Iterable
from typing import TypeVar

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import MESH
from controlplane.incremental import Database, Index
from controlplane.model.names import host_covers, hosts_overlap
from controlplane.model.scope import Scope
from controlplane.translate.tables import VIRTUAL_SERVICES

WILDCARDS = "*"
_FOR_TLS = "/tls"  # A wildcard Service can be asked for any name within it.
R = TypeVar("R")


def filed_by_host(hosts: Iterable[str], rule: R) -> list[tuple[str, R]]:
    return [(WILDCARDS if host.startswith("*") else host, rule) for host in hosts]


def _filed_for_mesh(rules: VirtualService, value: R) -> list[tuple[str, R]]:
    return filed_by_host((*rules.hosts, *([_FOR_TLS] if rules.tls else [])) if MESH in rules.gateways else (), value)


def _keys(host: str) -> tuple[str, ...]:
    return (WILDCARDS, _FOR_TLS) if host.startswith("*") else (host, WILDCARDS)


_MESH_RULES_BY_HOST = Index(VIRTUAL_SERVICES, lambda vs: _filed_for_mesh(vs, vs))
_MESH_RULE_HOSTS = Index(VIRTUAL_SERVICES, lambda vs: _filed_for_mesh(vs, (vs.meta.key, vs.hosts)))


def specificity(pattern: str) -> int:
    return len(pattern) if pattern.startswith("*") else 1000


def _closeness(patterns: tuple[str, ...], host: str, or_within: bool) -> int:
    # A bare `*` is for gateways. Forgetting `gateways` must not take over every Service in the mesh.
    meets = hosts_overlap if or_within else host_covers
    return max((specificity(pattern) for pattern in patterns if pattern != "*" and meets(pattern, host)), default=0)


def mesh_rules(db: Database, scope: Scope, host: str, or_within: bool = False) -> list[VirtualService]:
    """The VirtualServices that cover a host for sidecars, or that are for part of it, in order of precedence."""

    def closeness(rule: VirtualService) -> int:
        return _closeness(rule.hosts, host, or_within)

    filed = {rule.meta: rule for key in _keys(host) for rule in db.find(_MESH_RULES_BY_HOST, key)}
    return sorted(visible_in(scope, filter(closeness, filed.values())), key=closeness, reverse=True)


def mesh_rule_hosts(db: Database, host: str) -> list[tuple[ObjectKey, tuple[str, ...]]]:
    """Those that `mesh_rules` can give in any scope, each with its hosts. Editing their rules changes nothing here."""
    filed = (entry for key in _keys(host) for entry in db.find(_MESH_RULE_HOSTS, key))
    return [(key, hosts) for key, hosts in filed if _closeness(hosts, host, or_within=True)]


def visible_in(scope: Scope, rules: Iterable[VirtualService]) -> list[VirtualService]:
    """Private rules first, then those exported by name, then public ones; the oldest first within each."""
    return sorted(
        (rule for rule in rules if rule.visibility.includes(scope.namespace)),
        key=lambda rule: (
            2 if rule.visibility.namespaces is None else rule.meta.namespace != scope.namespace,
            rule.meta,
        ),
    )

"""Which rules apply to a host, and in what order."""

from collections.abc import Iterable
from typing import TypeVar

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.config.routing.route_set import MESH
from controlplane.incremental import Database, Index
from controlplane.model.names import host_covers, hosts_overlap
from controlplane.model.scope import Scope
from controlplane.translate.tables import DESTINATION_RULES, VIRTUAL_SERVICES

_WILDCARDS = "*"
_FOR_TLS = "/tls"  # A wildcard Service can be asked for any name within it.
R = TypeVar("R")


def _filed_by_host(hosts: Iterable[str], rule: R) -> list[tuple[str, R]]:
    return [(_WILDCARDS if host.startswith("*") else host, rule) for host in hosts]


def _filed_for_mesh(rules: VirtualService, value: R) -> list[tuple[str, R]]:
    return _filed_by_host((*rules.hosts, *([_FOR_TLS] if rules.tls else [])) if MESH in rules.gateways else (), value)


def _keys(host: str) -> tuple[str, ...]:
    return (_WILDCARDS, _FOR_TLS) if host.startswith("*") else (host, _WILDCARDS)


_DESTINATION_RULES_BY_HOST = Index(DESTINATION_RULES, lambda rule: _filed_by_host([rule.host], rule))
_MESH_RULES_BY_HOST = Index(VIRTUAL_SERVICES, lambda vs: _filed_for_mesh(vs, vs))
_MESH_RULE_HOSTS = Index(VIRTUAL_SERVICES, lambda vs: _filed_for_mesh(vs, (vs.meta.key, vs.hosts)))


def _specificity(pattern: str) -> int:
    return len(pattern) if pattern.startswith("*") else 1000


def destination_rules(db: Database, scope: Scope, service: Service) -> list[BackendPolicy]:
    """The rules to merge: those of the caller's namespace, or else the Service's, or else the root's.

    Those that select the caller come first, and then the oldest.
    """
    visible = [
        rule
        for key in {_WILDCARDS, service.host}
        for rule in db.find(_DESTINATION_RULES_BY_HOST, key)
        if host_covers(rule.host, service.host)
        and rule.visibility.includes(scope.namespace)
        and scope.labels.issuperset(rule.selector or ())
    ]
    local = [rule for rule in visible if rule.meta.namespace == scope.namespace]
    for found in (
        # The root namespace's public rules are the whole mesh's defaults, so they come last for its own pods too.
        [rule for rule in local if not rule.meta.is_in_root or rule.visibility.namespaces is not None],
        [rule for rule in visible if rule.meta.namespace == service.meta.namespace],
        [rule for rule in visible if rule.meta.is_in_root],
    ):
        if found:
            best = max((rule.host for rule in found), key=_specificity)
            return sorted(
                (rule for rule in found if rule.host == best), key=lambda rule: (rule.selector is None, rule.meta)
            )
    return []


def _closeness(patterns: tuple[str, ...], host: str, or_within: bool) -> int:
    # A bare `*` is for gateways. Forgetting `gateways` must not take over every Service in the mesh.
    meets = hosts_overlap if or_within else host_covers
    return max((_specificity(pattern) for pattern in patterns if pattern != "*" and meets(pattern, host)), default=0)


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

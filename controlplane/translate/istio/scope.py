"""Which rules apply to a host, for proxies in a given namespace.

Most namespaces see every rule the same way. They share the scope `PUBLIC`, and with it all compiled config.
"""

from collections.abc import Iterable
from typing import TypeVar

from controlplane.config.destination_rule import DestinationRule
from controlplane.config.meta import oldest_first
from controlplane.config.rule_context import MESH
from controlplane.config.service import Service
from controlplane.config.virtual_service import VirtualService
from controlplane.incremental import Database, Index, query
from controlplane.model.names import ROOT_NAMESPACE, host_covers, service_host
from controlplane.model.proxy import Proxy
from controlplane.model.scope import PUBLIC, Scope
from controlplane.translate.tables import DESTINATION_RULES, VIRTUAL_SERVICES

_WILDCARDS = "*"
R = TypeVar("R")


def _singled_out_by(rule: DestinationRule) -> Iterable[str]:
    namespace = rule.meta.namespace
    if rule.visibility.namespaces is not None:
        return rule.visibility.namespaces
    is_for_own_service = rule.host.endswith(service_host("", namespace))
    return () if is_for_own_service or namespace == ROOT_NAMESPACE else (namespace,)


def _filed_by_host(hosts: Iterable[str], rule: R) -> list[tuple[str, R]]:
    return [(_WILDCARDS if host.startswith("*") else host, rule) for host in hosts]


_DESTINATION_RULE_VIEWERS = Index(DESTINATION_RULES, lambda rule: [(name, True) for name in _singled_out_by(rule)])
_VIRTUAL_SERVICE_VIEWERS = Index(VIRTUAL_SERVICES, lambda vs: [(name, True) for name in vs.visibility.namespaces or ()])
_DESTINATION_RULES_BY_HOST = Index(DESTINATION_RULES, lambda rule: _filed_by_host([rule.host], rule))
_MESH_RULES_BY_HOST = Index(VIRTUAL_SERVICES, lambda vs: _filed_by_host(vs.hosts if MESH in vs.gateways else (), vs))


@query
def namespace_scope(db: Database, namespace: str) -> Scope:
    is_singled_out = db.find(_DESTINATION_RULE_VIEWERS, namespace) or db.find(_VIRTUAL_SERVICE_VIEWERS, namespace)
    return Scope(namespace) if is_singled_out else PUBLIC


@query
def scope_of(db: Database, proxy: Proxy) -> Scope:
    namespace = proxy.namespace if proxy.is_gateway else namespace_scope(db, proxy.namespace).namespace
    return Scope(namespace, is_gateway=proxy.is_gateway, has_keys=proxy.is_authenticated)


def destination_rules(db: Database, scope: Scope, service: Service) -> list[DestinationRule]:
    """The rules to merge, oldest first: those of the caller's namespace, or else the Service's, or else the root's."""
    visible = [
        rule
        for key in (service.host, _WILDCARDS)
        for rule in db.find(_DESTINATION_RULES_BY_HOST, key)
        if host_covers(rule.host, service.host) and rule.visibility.includes(scope.namespace)
    ]
    # The root namespace's public rules are the whole mesh's defaults, so they come last for its own pods too.
    callers = [rule for rule in visible if scope.namespace != ROOT_NAMESPACE or rule.visibility.namespaces is not None]
    for namespace, rules in ((scope.namespace, callers), (service.meta.namespace, visible), (ROOT_NAMESPACE, visible)):
        if found := [rule for rule in rules if rule.meta.namespace == namespace]:
            best = max((rule.host for rule in found), key=_specificity)
            return oldest_first(rule for rule in found if rule.host == best)
    return []


def mesh_rules(db: Database, scope: Scope, host: str) -> list[VirtualService]:
    """The VirtualServices that cover a host for sidecars, in order of precedence."""

    def closeness(rule: VirtualService) -> int:
        # A bare `*` is for gateways. Forgetting `gateways` must not take over every Service in the mesh.
        covering = (pattern for pattern in rule.hosts if pattern != "*" and host_covers(pattern, host))
        return max(map(_specificity, covering), default=0)

    filed = {rule.meta: rule for key in (host, _WILDCARDS) for rule in db.find(_MESH_RULES_BY_HOST, key)}
    return sorted(visible_in(scope, filter(closeness, filed.values())), key=closeness, reverse=True)


def visible_in(scope: Scope, rules: Iterable[VirtualService]) -> list[VirtualService]:
    """Private rules first, then those exported by name, then public ones; the oldest first within each."""
    return sorted(
        (rule for rule in rules if rule.visibility.includes(scope.namespace)),
        key=lambda rule: (
            2 if rule.visibility.namespaces is None else rule.meta.namespace != scope.namespace,
            rule.meta,
        ),
    )


def _specificity(pattern: str) -> int:
    return len(pattern) if pattern.startswith("*") else 1000

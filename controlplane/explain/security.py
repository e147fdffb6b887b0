"""The PeerAuthentications, AuthorizationPolicies and RequestAuthentications that are in force for a pod."""

from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.authorization_policy import rule_position
from controlplane.config.istio.peer_authentication import Mode, PeerAuthentication
from controlplane.config.istio.request_authentication import JwtRule
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.explain.services import Reason
from controlplane.incremental import Database
from controlplane.model.access_rule import AccessRule
from controlplane.model.proxy import Proxy
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.registry.unprotected import cause_of
from controlplane.translate.security.policies import (
    authentications_for,
    passes_through_sidecar,
    peer_authentications_for,
    peer_modes,
    policies_for,
    policies_in,
)
from controlplane.translate.tables import naming


class PeerMode(NamedTuple):
    """A port's mutual TLS mode. The default has no `source`. It `is_enforced` if the port passes through a sidecar."""

    mode: Mode
    source: FieldRef | None
    is_enforced: bool


class PolicyRules(NamedTuple):
    """The rules of one AuthorizationPolicy, by position, and the `action` that they have in effect."""

    action: str
    key: ObjectKey
    rules: list[tuple[int, AccessRule]]
    note: str


def peer_mode(db: Database, pod: Pod, port: int) -> PeerMode:
    """Port 0 is any that no policy names."""
    mode, source = peer_modes(db, pod.key.namespace, pod.labels).on(port), None
    for policy in peer_authentications_for(db, pod.key.namespace, pod.labels):
        if dict(policy.by_port).get(port, "UNSET") != "UNSET":
            source = FieldRef(policy.meta.key, ("spec", "portLevelMtls", str(port)))
        elif policy.mode != "UNSET":
            source = FieldRef(policy.meta.key, ("spec",) if policy.is_unclear else ("spec", "mtls", "mode"))
    return PeerMode(mode, source, passes_through_sidecar(db, pod, port))


def ports_with_own_mode(db: Database, pod: Pod) -> list[int]:
    return [port for port, _ in peer_modes(db, pod.key.namespace, pod.labels).by_port]


def peer_authentications(db: Database, pod: Pod) -> list[PeerAuthentication]:
    """All that select the pod, whether or not they decide anything."""
    mesh_wide = (policy for policy in policies_in(db, naming(db).root_namespace) if not policy.selector)
    policies = dict.fromkeys((*policies_in(db, pod.key.namespace), *mesh_wide))
    return [policy for policy in policies if policy.selector <= pod.labels]


def authorization_rules(db: Database, pod: Pod, proxy: Proxy) -> list[PolicyRules]:
    """In the order in which Envoy evaluates them, and then the policies that have no rule."""
    policies, auth = policies_for(db, pod.key.namespace, pod.labels), auth_policy_of(db, proxy)
    stages = [
        *(("CUSTOM", check.rules, f"asks {check.authorizer.name}") for check in auth.checks),
        *((action, rules, "a dry run, which is only logged") for action, rules in auth.dry_runs),
        ("AUDIT", auth.audit, ""),
        ("DENY", auth.deny, ""),
        ("ALLOW", auth.allow or (), ""),
    ]
    found = []
    for action, rules, note in stages:
        for policy in policies:
            names = {rule.name for rule in policy.rules}
            if own := [(rule_position(rule), rule) for rule in rules if rule.name in names]:
                why = note if policy.action == action else f"its provider {policy.provider} cannot be asked"
                found.append(PolicyRules(action, policy.meta.key, own, why))
    empty = (policy for policy in policies if not policy.rules)
    return found + [PolicyRules(policy.action, policy.meta.key, [], "it matches nothing") for policy in empty]


def allow_policies(db: Database, pod: Pod) -> list[ObjectKey]:
    """The policies that make the pod deny every request which none of them allows."""
    policies = policies_for(db, pod.key.namespace, pod.labels)
    return [policy.meta.key for policy in policies if policy.action == "ALLOW" and not policy.is_dry_run]


def jwt_rules(db: Database, pod: Pod) -> list[tuple[JwtRule, FieldRef]]:
    return [
        (rule, FieldRef(policy.meta.key, ("spec", "jwtRules", rule.position)))
        for policy in authentications_for(db, pod.key.namespace, pod.labels)
        for rule in policy.rules
    ]


def protecting_policies(db: Database, pod: Pod, port: int | None = None) -> list[ObjectKey]:
    """The policies that are meant to protect a pod, whether or not it has a proxy to enforce them.

    A PeerAuthentication counts only where the mode is STRICT: on this port, or with none on any.
    """
    place = pod.key.namespace, pod.labels
    modes = peer_modes(db, *place)
    is_strict = "STRICT" in ((modes.default, *dict(modes.by_port).values()) if port is None else (modes.on(port),))
    peers = peer_authentications_for(db, *place) if is_strict else []
    return [
        *[policy.meta.key for policy in peers if "STRICT" in (policy.mode, *dict(policy.by_port).values())][-1:],
        *(policy.meta.key for policy in authentications_for(db, *place)),
        *(policy.meta.key for policy in policies_for(db, *place)),
    ]


def why_no_proxy(db: Database, pod: Pod) -> Reason:
    """The text can follow "because"."""
    why, hint, _ = cause_of(db, pod)
    return Reason(why, hint)

"""Who may call a pod: its authorization policies in the order in which Envoy asks them, and its token issuers."""

from collections.abc import Iterator

from controlplane.config.istio.authorization_policy import AuthorizationPolicy, rule_position
from controlplane.config.kubernetes.pod import Pod
from controlplane.model import words
from controlplane.model.access_rule import AccessRules
from controlplane.model.auth_policy import AuthPolicy
from controlplane.translate.security.authorization import authentications_for, policies_for
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import DEFAULT, Setting


def authorization(mesh: CompiledMesh, pod: Pod, guard: AuthPolicy) -> Iterator[Setting]:
    policies = policies_for(mesh.db, pod.key.namespace, pod.labels)
    stages = [
        *(("CUSTOM", check.rules, f"asks {check.authorizer.name}") for check in guard.checks),
        *((action, rules, "a dry run, which is only logged") for action, rules in guard.dry_runs),
        ("AUDIT", guard.audit, ""),
        ("DENY", guard.deny, ""),
        ("ALLOW", guard.allow or (), ""),
    ]
    for action, rules, note in stages:
        for policy in policies:
            if own := tuple(_rules(mesh, policy, rules)):
                why = f"its provider {policy.provider} cannot be asked" if policy.action != action else note
                yield Setting(action, _name(policy), mesh.source(policy.meta.key), why, own)
    for policy in policies:
        if not policy.rules:
            yield Setting(policy.action, _name(policy), mesh.source(policy.meta.key), "it matches nothing")
    if guard.allow is None:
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

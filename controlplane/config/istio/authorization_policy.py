"""AuthorizationPolicy. No mistake in one lets a request through that its author may have meant to stop."""

import re
from typing import Annotated, Any, get_args

from controlplane.config.diagnostics import Code, FieldRef, Report
from controlplane.config.istio.policy_rule import RuleReader, RuleSpec
from controlplane.config.istio.policy_target import PolicyTarget, TargetedSpec, has_stray_field, target
from controlplane.config.keys import AUTHORIZATION_POLICY
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import DnsLabel
from controlplane.config.schema.spec import IfBroken, Spec, decode
from controlplane.model.access_rule import OF_TOKEN, AccessRule, AccessRules
from controlplane.model.auth_policy import Action
from controlplane.model.value import Value

DRY_RUN = "istio.io/dry-run"
DENIES_MATCHES = "whatever the policy matches is denied"
_DENIES_ALL = "the workloads that the policy selects refuse everything"
_BOOLEANS = dict.fromkeys("1 t T true True TRUE".split(), True) | dict.fromkeys(
    "0 f F false False FALSE".split(), False
)


class AuthorizationPolicy(Value, frozen=True):
    meta: Meta
    target: PolicyTarget
    action: Action
    rules: AccessRules
    provider: str = ""
    is_dry_run: bool = False


class _Provider(Spec, frozen=True):
    name: DnsLabel = ""


class AuthorizationPolicySpec(TargetedSpec, frozen=True):
    action: Annotated[Action, IfBroken(_DENIES_ALL)] = "ALLOW"
    provider: Annotated[_Provider | None, IfBroken(DENIES_MATCHES)] = None
    rules: tuple[RuleSpec, ...] = ()


def _is_dry_run(raw: dict[str, Any], report: Report) -> bool | None:
    """None if the annotation is there and cannot be read."""
    annotations = raw["metadata"].get("annotations")
    written = annotations.get(DRY_RUN, "false") if isinstance(annotations, dict) else "false"
    if (answer := _BOOLEANS.get(str(written))) is None:
        message = f"{written!r:.80} is neither true nor false; the policy is enforced, and allows nothing"
        report.add(Code.INVALID_FIELD, ("metadata", "annotations", DRY_RUN), message)
    return answer


def _rule_name(meta: Meta, position: int) -> str:
    """Istio's form, which appears in access logs."""
    return f"ns[{meta.namespace}]-policy[{meta.name}]-rule[{position}]"


def is_marked_dry_run(raw: dict[str, Any]) -> bool:
    return bool(_is_dry_run(raw, Report(AUTHORIZATION_POLICY.key("", ""))))


def denying_all(meta: Meta, selected: PolicyTarget, is_dry_run: bool) -> AuthorizationPolicy:
    return AuthorizationPolicy(meta, selected, "DENY", (AccessRule(_rule_name(meta, 0)),), "", is_dry_run)


def rule_source(name: str) -> FieldRef:
    """The rule that has this name in Envoy's RBAC filters."""
    [(namespace, policy, position)] = re.findall(r"(?s)ns\[(.*)\]-policy\[(.*)\]-rule\[(\d+)\]", name)
    return FieldRef(AUTHORIZATION_POLICY.key(namespace, policy), ("spec", "rules", int(position)))


def rule_position(rule: AccessRule) -> int:
    return int(rule.name.rpartition("[")[2].rstrip("]"))


def _rules(spec: AuthorizationPolicySpec, meta: Meta, consequence: str, report: Report) -> AccessRules:
    if "rules" in spec.broken and not spec.rules:
        return () if spec.action == "ALLOW" else (AccessRule(_rule_name(meta, 0)),)
    if not spec.rules and spec.action != "ALLOW":
        report.add(
            Code.NO_EFFECT, spec.at("rules"), "a policy with no rules matches nothing", "the rule {} matches all"
        )
    rules = []
    for position, written in enumerate(spec.rules):
        reader = RuleReader(written, meta.namespace, consequence, report)
        rule = reader.read(_rule_name(meta, position))
        if spec.action == "CUSTOM" and rule.attributes & OF_TOKEN:
            message = f"a provider is asked before tokens are verified; {consequence}"
            report.add(Code.UNSUPPORTED_FIELD, written.where, message)
            rule = rule.without(lambda condition: condition.attribute in OF_TOKEN)
        if reader.is_whole or spec.action != "ALLOW":
            rules.append(rule)
    return tuple(rules)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> AuthorizationPolicy:
    written = raw.get("spec") or {}
    action = written.get("action") or "ALLOW" if isinstance(written, dict) else None
    consequence = "the rule allows nothing" if action == "ALLOW" else "the rule matches as if this were not there"
    spec = decode(AuthorizationPolicySpec, written, ("spec",), report, consequence if action else _DENIES_ALL)
    selected, is_dry_run = target(spec, meta, report), _is_dry_run(raw, report)
    rules = _rules(spec, meta, consequence, report)

    # A misspelt `action` would turn a DENY into an ALLOW, and so would a CUSTOM policy that has lost its action.
    is_unclear = action not in get_args(Action) or "action" in spec.broken
    if not is_unclear and action != "AUDIT":
        if has_stray_field(raw, AuthorizationPolicySpec):
            is_unclear = True
            report.add(Code.INVALID_FIELD, spec.where, f"the policy has a field that is not known; {_DENIES_ALL}")
        elif spec.provider and action != "CUSTOM":
            is_unclear = True
            report.add(Code.INVALID_FIELD, spec.at("provider"), f"only CUSTOM takes a provider; {_DENIES_ALL}")
    if is_unclear:
        return denying_all(meta, selected, bool(is_dry_run))

    provider = spec.provider or _Provider()
    if action == "AUDIT" and spec.provider:
        report.add(Code.NO_EFFECT, spec.at("provider"), "only CUSTOM takes a provider")
    if action == "CUSTOM" and not provider.broken and (provider.ignored or not provider.name):
        report.add(Code.INVALID_FIELD, spec.at("provider"), f"a provider has a name and nothing else; {DENIES_MATCHES}")
    if action == "ALLOW" and (is_dry_run is None or not selected.is_exact):
        rules = ()
    # A provider can add headers that the application trusts, so it is not put before workloads that nobody meant.
    name = provider.name if action == "CUSTOM" and selected.is_exact and not provider.ignored else ""
    return AuthorizationPolicy(meta, selected, spec.action, rules, name, bool(is_dry_run))

"""AuthorizationPolicy and its rules. No mistake in one lets a request through that its author may have meant to stop.

A condition that cannot be read is left out, which only ever makes a rule match more.
"""

import re
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, get_args

from msgspec import field

from controlplane.config.diagnostics import Code, FieldPath, FieldRef, Report
from controlplane.config.istio import policy_values as values
from controlplane.config.istio.policy_target import PolicyTarget, TargetedSpec, has_stray_field, target
from controlplane.config.keys import AUTHORIZATION_POLICY
from controlplane.config.meta import Meta, annotations_of
from controlplane.config.schema.scalars import DnsLabel
from controlplane.config.schema.spec import CORRECT_THE_FIELD, REQUIRED, IfBroken, Invalid, Scalar, Spec, decode, fields
from controlplane.model import access_rule
from controlplane.model.access_rule import AccessRule, AccessRules, AllOf, Attribute, Condition
from controlplane.model.auth_policy import Action
from controlplane.model.value import Value

_NAME = r"[^][\0-\x1f]{1,255}"
DRY_RUN = "istio.io/dry-run"
DENIES_MATCHES = "whatever the policy matches is denied"
_DENIES_ALL = "the workloads that the policy selects refuse everything"
_TRUE, _FALSE = "1 t T true True TRUE".split(), "0 f F false False FALSE".split()


class _ConditionKey(NamedTuple):
    attribute: Attribute
    check: Scalar
    name: tuple[str, ...] = ()


_KEYS = {
    "source.ip": _ConditionKey(Attribute.SOURCE_IP, values.BLOCK),
    "remote.ip": _ConditionKey(Attribute.REMOTE_IP, values.BLOCK),
    "source.namespace": _ConditionKey(Attribute.NAMESPACE, values.NAMESPACE),
    "source.principal": _ConditionKey(Attribute.PRINCIPAL, values.ASCII),
    "source.serviceAccount": _ConditionKey(Attribute.PRINCIPAL, values.SERVICE_ACCOUNT),
    "source.trustDomain": _ConditionKey(Attribute.TRUST_DOMAIN, values.TRUST_DOMAIN),
    "request.auth.principal": _ConditionKey(Attribute.REQUEST_PRINCIPAL, values.TEXT),
    "request.auth.audiences": _ConditionKey(Attribute.CLAIM, values.TEXT, ("aud",)),
    "request.auth.presenter": _ConditionKey(Attribute.CLAIM, values.TEXT, ("azp",)),
    "destination.ip": _ConditionKey(Attribute.DESTINATION_IP, values.BLOCK),
    "destination.port": _ConditionKey(Attribute.PORT, values.PORT),
    "connection.sni": _ConditionKey(Attribute.SNI, values.TEXT),
}
_FIELDS = {
    "principals": _KEYS["source.principal"],
    "request_principals": _KEYS["request.auth.principal"],
    "namespaces": _KEYS["source.namespace"],
    "service_accounts": _KEYS["source.serviceAccount"],
    "trust_domains": _KEYS["source.trustDomain"],
    "ip_blocks": _KEYS["source.ip"],
    "remote_ip_blocks": _KEYS["remote.ip"],
    "ports": _KEYS["destination.port"],
    "hosts": _ConditionKey(Attribute.HOST, values.TEXT),
    "methods": _ConditionKey(Attribute.METHOD, values.TEXT),
    "paths": _ConditionKey(Attribute.PATH, values.PATH),
}


def _key(text: str) -> _ConditionKey:
    if text in _KEYS:
        return _KEYS[text]
    if found := re.fullmatch(r"request\.headers\[(:?[-!#$%&'*+.^_`|~0-9A-Za-z]{1,255})\]", text):
        header = found[1].lower()
        if header in ("host", ":authority"):
            return _FIELDS["hosts"]
        return _ConditionKey(Attribute.HEADER, values.TEXT, (header,))
    if found := re.fullmatch(rf"request\.auth\.claims((?:\[{_NAME}\]){{1,16}})", text):
        return _ConditionKey(Attribute.CLAIM, values.TEXT, tuple(found[1][1:-1].split("][")))
    if found := re.fullmatch(rf"experimental\.(envoy\.filters\.{_NAME})\[({_NAME})\]", text):
        return _ConditionKey(Attribute.FILTER_METADATA, values.TEXT, found.groups())
    hint = f"use request.headers[NAME], request.auth.claims[NAME] or one of {', '.join(_KEYS)}"
    raise Invalid(f"{text!r:.80} is not a known key", hint)


class _Source(Spec, frozen=True):
    principals: values.Principals = ()
    not_principals: values.Principals = ()
    request_principals: values.Texts = ()
    not_request_principals: values.Texts = ()
    namespaces: values.Namespaces = ()
    not_namespaces: values.Namespaces = ()
    service_accounts: values.ServiceAccounts = ()
    not_service_accounts: values.ServiceAccounts = ()
    trust_domains: values.TrustDomains = ()
    not_trust_domains: values.TrustDomains = ()
    ip_blocks: values.Blocks = ()
    not_ip_blocks: values.Blocks = ()
    remote_ip_blocks: values.Blocks = ()
    not_remote_ip_blocks: values.Blocks = ()


class _Operation(Spec, frozen=True):
    hosts: values.Texts = ()
    not_hosts: values.Texts = ()
    ports: values.Ports = ()
    not_ports: values.Ports = ()
    methods: values.Texts = ()
    not_methods: values.Texts = ()
    paths: values.Paths = ()
    not_paths: values.Paths = ()


class _From(Spec, frozen=True):
    source: Annotated[_Source | None, REQUIRED] = None


class _To(Spec, frozen=True):
    operation: Annotated[_Operation | None, REQUIRED] = None


class _When(Spec, frozen=True):
    key: Annotated[_ConditionKey | None, Scalar("string", _key), REQUIRED] = None
    values: tuple[str, ...] = ()
    not_values: tuple[str, ...] = ()


class RuleSpec(Spec, frozen=True):
    sources: tuple[_From, ...] | None = field(name="from", default=None)
    to: tuple[_To, ...] | None = None
    when: tuple[_When, ...] = ()


class RuleReader:
    """Reads one rule. Afterwards `is_whole` says whether all of it was understood."""

    def __init__(self, spec: RuleSpec, namespace: str, consequence: str, report: Report) -> None:
        self._spec, self._namespace, self._consequence, self._report = spec, namespace, consequence, report
        self.is_whole = not spec.broken

    def read(self, name: str) -> AccessRule:
        spec = self._spec
        if spec.ignored:
            self._mistake(spec.where, "the rule has a field that is not known", CORRECT_THE_FIELD)
        for written, entries in (("from", spec.sources), ("to", spec.to)):
            if entries == ():
                self._mistake(
                    spec.at(written), "the list is empty", f"add an entry, or leave out {written} to match everything"
                )
        shared = [condition for when in spec.when for condition in self._when(when)]
        of_source = tuple(condition for condition in shared if condition.attribute in access_rule.OF_SOURCE)
        of_operation = tuple(condition for condition in shared if condition.attribute not in access_rule.OF_SOURCE)
        sources = tuple(self._fields(entry.source) + of_source for entry in spec.sources or ())
        operations = tuple(self._fields(entry.operation) + of_operation for entry in spec.to or ())
        return AccessRule(name, sources or (of_source,), operations or (of_operation,))

    def _mistake(self, path: FieldPath, message: str, hint: str) -> None:
        self.is_whole = False
        self._report.add(Code.INVALID_FIELD, path, f"{message}; {self._consequence}", hint)

    def _fields(self, spec: _Source | _Operation | None) -> AllOf:
        if spec is None:
            return ()
        conditions = []
        left_out = spec.broken | self._accounts_beside_identities(spec)
        for written, declared in fields(type(spec)).items():
            name = declared.attribute
            if (listed := getattr(spec, name)) and name not in left_out:
                key = _FIELDS[name.removeprefix("not_")]
                conditions.append(self._condition(key, listed, name.startswith("not_"), spec.at(written)))
        if not (conditions or spec.broken or spec.ignored):
            self._mistake(
                spec.where, "this sets no condition", "add a field with at least one value, or remove the entry"
            )
        return tuple(conditions)

    def _accounts_beside_identities(self, spec: _Source | _Operation) -> set[str]:
        if not (isinstance(spec, _Source) and (spec.service_accounts or spec.not_service_accounts)):
            return set()
        if not (spec.principals or spec.not_principals or spec.namespaces or spec.not_namespaces):
            return set()
        path = spec.at("serviceAccounts" if spec.service_accounts else "notServiceAccounts")
        hint = "write NAMESPACE/NAME, or give each its own entry in from"
        self._mistake(path, "one source cannot have both service accounts and principals or namespaces", hint)
        return {"service_accounts", "not_service_accounts"}

    def _when(self, spec: _When) -> Iterable[Condition]:
        if spec.broken or spec.key is None:
            return
        if not (spec.values or spec.not_values):
            self._mistake(spec.where, "one of values and notValues is required", "list what the key is compared with")
        for written, listed in (("values", spec.values), ("notValues", spec.not_values)):
            try:
                checked = [spec.key.check.convert(value) for value in listed]
            except Invalid as error:
                self._mistake(spec.at(written), str(error), error.hint)
                continue
            if checked:
                yield self._condition(spec.key, checked, written == "notValues", spec.at(written))

    def _condition(self, key: _ConditionKey, listed: Iterable[str], is_negated: bool, path: FieldPath) -> Condition:
        if key.check is values.SERVICE_ACCOUNT:
            accounts = (value.rpartition("/") for value in listed)
            listed = [f"*/ns/{namespace or self._namespace}/sa/{name}" for namespace, _, name in accounts]
        for value in listed:
            if surprise := _surprise(key.attribute, value):
                reason, hint = surprise
                self._report.add(Code.NO_EFFECT, path, f"{value!r:.80} is unlikely to match anything: {reason}", hint)
        return Condition(key.attribute, tuple(dict.fromkeys(listed)), is_negated, key.name)


def _surprise(attribute: Attribute, value: str) -> tuple[str, str] | None:
    """Why a valid value does not mean what it seems to, and a hint."""
    if attribute is Attribute.PRINCIPAL and value.startswith("spiffe://"):
        return "a principal is written without spiffe://", f"write {value.removeprefix('spiffe://')!r:.200}"
    if attribute is Attribute.METHOD and value != value.upper():
        return "methods are upper case", f"write {value.upper()!r:.80}"
    if attribute is Attribute.PATH and (value[0] not in "/*" or "?" in value):
        return "a path starts with a slash and has no query", "begin it with /, and end it before any ?"
    is_name = attribute in (Attribute.PRINCIPAL, Attribute.REQUEST_PRINCIPAL, Attribute.HOST, Attribute.PATH)
    if is_name and "*" in access_rule.Pattern.of(value).text and not access_rule.is_path_template(value):
        return (
            "only one star is a wildcard, at the start or at the end",
            "list each value; in a path, {*} stands for one segment",
        )
    return None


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
    """Whether the policy is marked as a dry run, or None if the annotation is there and cannot be read."""
    written = annotations_of(raw).get(DRY_RUN, "false")
    if str(written) in (*_TRUE, *_FALSE):
        return str(written) in _TRUE
    message = f"{written!r:.80} is neither true nor false; the policy is enforced, and allows nothing"
    report.add(Code.INVALID_FIELD, ("metadata", "annotations", DRY_RUN), message, 'write "true" or "false"')
    return None


def _rule_name(meta: Meta, position: int) -> str:
    """A rule's name in Istio's form, which appears in access logs."""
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
        hint = "the rule {} matches all"
        report.add(Code.NO_EFFECT, spec.at("rules"), "a policy with no rules matches nothing", hint)
    rules = []
    for position, written in enumerate(spec.rules):
        reader = RuleReader(written, meta.namespace, consequence, report)
        rule = reader.read(_rule_name(meta, position))
        if spec.action == "CUSTOM" and rule.attributes & access_rule.OF_TOKEN:
            message = f"a provider is asked before tokens are verified; {consequence}"
            report.add(Code.UNSUPPORTED_FIELD, written.where, message, "check the token in an ALLOW or a DENY policy")
            rule = rule.without(lambda condition: condition.attribute in access_rule.OF_TOKEN)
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
            report.add(
                Code.INVALID_FIELD,
                spec.where,
                f"the policy has a field that is not known; {_DENIES_ALL}",
                CORRECT_THE_FIELD,
            )
        elif spec.provider and action != "CUSTOM":
            is_unclear = True
            report.add(
                Code.INVALID_FIELD,
                spec.at("provider"),
                f"only CUSTOM takes a provider; {_DENIES_ALL}",
                "set the action CUSTOM, or remove provider",
            )
    if is_unclear:
        return denying_all(meta, selected, bool(is_dry_run))

    provider = spec.provider or _Provider()
    if action == "AUDIT" and spec.provider:
        report.add(Code.NO_EFFECT, spec.at("provider"), "only CUSTOM takes a provider", "remove provider")
    if action == "CUSTOM" and not provider.broken and (provider.ignored or not provider.name):
        report.add(
            Code.INVALID_FIELD,
            spec.at("provider"),
            f"a provider has a name and nothing else; {DENIES_MATCHES}",
            "set provider.name to one of the extensionProviders in the mesh's settings",
        )
    if action == "ALLOW" and (is_dry_run is None or not selected.is_exact):
        rules = ()
    # A provider can add headers that the application trusts, so it is not put before workloads that nobody meant.
    name = provider.name if action == "CUSTOM" and selected.is_exact and not provider.ignored else ""
    return AuthorizationPolicy(meta, selected, spec.action, rules, name, bool(is_dry_run))

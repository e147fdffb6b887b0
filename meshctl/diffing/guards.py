"""Changes to who may call a workload: authorization rules, external authorizers and the issuers of tokens."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envoy.config.rbac.v3 import rbac_pb2
from envoy.extensions.filters.http.jwt_authn.v3.config_pb2 import JwtAuthentication, JwtProvider
from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2

from controlplane.render.ext_authz import HTTP_RBAC, TCP_RBAC
from controlplane.render.jwt import JWT_FILTER
from meshctl.description.words import access_rule
from meshctl.diffing.sides import Names, Side
from meshctl.diffing.wording import Said, Term, said

_RULE_NAME = re.compile(r"ns\[(.*)\]-policy\[(.*)\]-rule\[(\d+)\]", re.DOTALL)
_ISSUER_TERMS = (
    Term[JwtProvider]("audiences", r"^audiences$", unset="any"),
    Term[JwtProvider]("keys", r"^(local_jwks.*)$"),
    Term[JwtProvider]("address of the keys", r"^remote_jwks\.http_uri\.uri$"),
    Term[JwtProvider]("forwarding of the token", r"^forward$"),
)
Filters = tuple[tuple[str, bytes], ...]  # The name and the config of each that guards a listener.


class _Guard(NamedTuple):
    """`rules` has what Envoy checks for each action and rule, on HTTP and on TCP."""

    rules: dict[tuple[str, str], set[bytes]]
    issuers: dict[str, JwtProvider]
    denies_by_default: bool


def guard_changes(names: Names, before: Filters, after: Filters) -> Iterator[Said]:
    old, new = _guard(before), _guard(after)
    if old.denies_by_default != new.denies_by_default:
        verdicts = ("denied" if each.denies_by_default else "allowed" for each in (old, new))
        yield Said("requests that match no rule:", *verdicts)
    for key in sorted(old.rules.keys() | new.rules.keys()):
        action, name = key
        title = action + _RULE_NAME.sub(r" \1/\2 rules[\3]", name)
        was, now = _rule_words(names.before, name), _rule_words(names.after, name)
        if key not in old.rules:
            yield Said(f"new {title}: {now}")
        elif key not in new.rules:
            yield Said(f"{title} removed; it was {was}")
        elif was != now and old.rules[key] != new.rules[key]:
            yield Said(f"{title}:", was, now)
        elif old.rules[key].isdisjoint(new.rules[key]):
            yield Said(f"{title} is read in another way: {now}")
    for issuer in old.issuers | new.issuers:
        if issuer not in old.issuers or issuer not in new.issuers:
            yield Said(f"tokens of {issuer} are {'now' if issuer in new.issuers else 'no longer'} verified")
            continue
        for each in said(old.issuers[issuer], new.issuers[issuer], _ISSUER_TERMS):
            yield each._replace(setting=f"tokens of {issuer}: {each.setting}")


def _guard(filters: Iterable[tuple[str, bytes]]) -> _Guard:
    rules, issuers, denies_by_default = dict[tuple[str, str], set[bytes]](), {}, False
    for name, content in filters:
        if name == JWT_FILTER:
            for _, provider in sorted(JwtAuthentication.FromString(content).providers.items()):
                issuer = provider.issuer
                while issuer in issuers:
                    issuer += " (again)"
                issuers[issuer] = provider
        elif name in (HTTP_RBAC, TCP_RBAC):
            config = (http_rbac_pb2 if name == HTTP_RBAC else tcp_rbac_pb2).RBAC.FromString(content)
            noted_as = config.shadow_rules_stat_prefix
            action = _action(config.rules.action, noted_as)
            denies_by_default |= action == "ALLOW"
            for rule, policy in (config.shadow_rules if noted_as else config.rules).policies.items():
                rules.setdefault((action, rule), set()).add(policy.SerializeToString(deterministic=True))
    return _Guard(rules, issuers, denies_by_default)


def _action(enforced: int, noted_as: str) -> str:
    if found := re.fullmatch("istio_(dry_run|ext_authz)_(.*)_", noted_as, re.DOTALL):
        return f"{found[2].upper()} (dry run)" if found[1] == "dry_run" else f"CUSTOM (asks {found[2]})"
    return "AUDIT" if enforced == rbac_pb2.RBAC.LOG else rbac_pb2.RBAC.Action.Name(enforced)


def _rule_words(side: Side, name: str) -> str:
    """Envoy has regular expressions where the policy has names, so the words come from the policy."""
    return access_rule(side.access_rules[name]) if name in side.access_rules else ""

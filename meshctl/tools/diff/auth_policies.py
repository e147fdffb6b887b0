"""Changes to who may call a workload: authorization rules, external authorizers and JWT issuers."""

from collections.abc import Iterator
from typing import NamedTuple

from envoy.config.core.v3.extension_pb2 import TypedExtensionConfig
from envoy.extensions.filters.http.jwt_authn.v3.config_pb2 import JwtAuthentication, JwtProvider

from controlplane.config.istio.authorization_policy import rule_source
from controlplane.model.words import access_rule
from controlplane.render.http_filters import HTTP_AUTHORIZATION
from controlplane.render.protobuf import encode
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import configs_in, decoded, holds, rule_sets, unpacked
from meshctl.tools.diff.fields import SettingChange, Term, setting_changes
from meshctl.tools.diff.result import ConfigChange, Topic
from meshctl.tools.diff.snapshots import MeshSnapshot, Names

_ISSUER_TERMS = (
    Term[JwtProvider]("audiences", r"^audiences$", unset="any"),
    Term[JwtProvider]("keys", r"^(local_jwks.*)$"),
    Term[JwtProvider]("address of the keys", r"^remote_jwks\.http_uri\.uri$"),
    Term[JwtProvider]("forwarding of the token", r"^forward$"),
)


class _AuthFilters(NamedTuple):
    """A proxy's RBAC and JWT filters. `rules` has what Envoy checks for each action and rule."""

    rules: dict[tuple[str, str], bytes]
    issuers: dict[str, JwtProvider]
    denies_by_default: bool


def auth_policy_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[ConfigChange]:
    """The filters for TCP are made of the same rules as those for HTTP, and need no mention."""
    if before and after and after.name == HTTP_AUTHORIZATION:
        found = _differences(names, _auth_filters(before), _auth_filters(after))
        yield from (ConfigChange(Topic.SECURITY, "", *change, is_own=True) for change in found)


def _differences(names: Names, old: _AuthFilters, new: _AuthFilters) -> Iterator[SettingChange]:
    if old.denies_by_default != new.denies_by_default:
        verdicts = ("denied" if filters.denies_by_default else "allowed" for filters in (old, new))
        yield SettingChange("requests that match no rule:", *verdicts)
    for key in sorted(old.rules.keys() | new.rules.keys()):
        action, name = key
        policy, path = rule_source(name)
        title = f"{action} {policy.namespace}/{policy.name} rules[{path[-1]}]"
        was, now = _rule_words(names.before, name), _rule_words(names.after, name)
        if key not in old.rules:
            yield SettingChange(f"new {title}: {now}")
        elif key not in new.rules:
            yield SettingChange(f"{title} removed; it was {was}")
        elif was != now and old.rules[key] != new.rules[key]:
            yield SettingChange(f"{title}:", was, now)
        elif old.rules[key] != new.rules[key]:
            yield SettingChange(f"{title} is read in another way: {now}")
    for issuer in old.issuers | new.issuers:
        if issuer not in old.issuers or issuer not in new.issuers:
            yield SettingChange(f"tokens of {issuer} are {'now' if issuer in new.issuers else 'no longer'} verified")
            continue
        for change in setting_changes(old.issuers[issuer], new.issuers[issuer], _ISSUER_TERMS):
            yield change._replace(setting=f"tokens of {issuer}: {change.setting}")


def _auth_filters(resource: Resource) -> _AuthFilters:
    rules, issuers, denies_by_default = dict[tuple[str, str], bytes](), {}, False
    for config in configs_in(decoded(resource, TypedExtensionConfig)):
        if holds(config, JwtAuthentication):
            for _, provider in sorted(unpacked(config, JwtAuthentication).providers.items()):
                issuer = provider.issuer
                while issuer in issuers:
                    issuer += " (again)"
                provider.forward &= not provider.header_in_metadata  # Then a script takes the token out.
                provider.ClearField("header_in_metadata")
                issuers[issuer] = provider
        for action, is_dry_run, asks, found in rule_sets(config):
            title = action + (" (dry run)" if is_dry_run else f" (asks {asks})" if asks else "")
            denies_by_default |= title == "ALLOW"
            rules |= {(title, name): encode(policy) for name, policy in found.policies.items()}
    return _AuthFilters(rules, issuers, denies_by_default)


def _rule_words(snapshot: MeshSnapshot, name: str) -> str:
    """A rule in its policy's words, because Envoy has regular expressions where the policy has names."""
    return access_rule(snapshot.access_rules[name]) if name in snapshot.access_rules else ""

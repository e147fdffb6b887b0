"""The filter that removes headers by which a caller could pose as the proxy, an authorizer or a token. It goes first.

Many servers read `x_user` and `x.user` as `x-user`, so a header that is trusted must have one spelling.
"""

import re
from collections.abc import Iterator

from envoy.extensions.filters.http.header_mutation.v3 import header_mutation_pb2

from controlplane.incremental import Database
from controlplane.model.access_rule import Attribute
from controlplane.model.auth_policy import AuthPolicy
from controlplane.render.filters import FilterModule
from controlplane.render.filters.filter_state import CLEAR_ROUTE_CACHE, STATE_FILTER
from controlplane.render.parts import Parts, packed_message

_CERTIFICATE_HEADER = "x-forwarded-client-cert"
_SEPARATOR = "[^a-z0-9]"


def _for_policy(_: Database, policy: AuthPolicy) -> Iterator[tuple[str, Parts]]:
    from_tokens = {header for issuer in policy.issuers for _, header in issuer.claim_headers}
    from_tokens |= {issuer.payload_header for issuer in policy.issuers if issuer.payload_header}
    regexes = [_SEPARATOR.join(_words(name)) for name in sorted(from_tokens)]
    spellings: dict[tuple[str, ...], set[str]] = {}
    for name in sorted(_trusted_headers(policy)):
        spellings.setdefault(_words(name), set()).add(name)
    for name, *others in spellings.values():
        if not others:  # Policies that name two spellings tell them apart.
            regexes += _other_spellings(name)
    config = header_mutation_pb2.HeaderMutation()
    for regex in regexes:
        config.mutations.request_mutations.add().remove_on_match.key_matcher.safe_regex.regex = regex
    yield "envoy.filters.http.header_mutation", packed_message(config)
    if from_tokens:  # A gateway's route has been chosen by now, perhaps by one of these.
        yield STATE_FILTER, packed_message(CLEAR_ROUTE_CACHE)


def _trusted_headers(policy: AuthPolicy) -> set[str]:
    """The headers that decide who gets in. Dry runs and audits do not count, since they must change no request."""
    conditions = (condition for rule in policy.deciding_rules for condition in rule.conditions)
    names = {condition.name[0] for condition in conditions if condition.attribute is Attribute.HEADER}
    names.update(name for check in policy.checks for name in check.authorizer.to_upstream_on_allow)
    return {_CERTIFICATE_HEADER, *(name.lower() for name in names if not name.startswith(":"))}


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.split(_SEPARATOR, name.lower()))


def _other_spellings(pattern: str) -> Iterator[str]:
    """A regex for each separator, since RE2 cannot say "but not this". A star at either end stands for anything."""
    name = pattern.strip("*")
    words = _words(name)
    start = ".*" if pattern.startswith("*") else ""
    end = ".*" if pattern.endswith("*") else ""
    for position, separator in enumerate(re.findall(_SEPARATOR, name), 1):
        other = f"[^a-z0-9\\x{ord(separator):02x}]"
        yield start + _SEPARATOR.join(words[:position]) + other + _SEPARATOR.join(words[position:]) + end


FILTER = FilterModule(for_policy=_for_policy)

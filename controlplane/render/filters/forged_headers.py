"""Removes the headers by which a caller could pose as the proxy, an authorizer or a token.

Many servers read `x_user` and `x.user` as `x-user`, so a header that is trusted must have one spelling.
"""

import re
from collections.abc import Iterator

from envoy.extensions.filters.http.header_mutation.v3 import header_mutation_pb2
from google.protobuf.message import Message

from controlplane.model.access_rule import Attribute
from controlplane.model.auth_policy import AuthPolicy
from controlplane.render.filters.filter_state import STATE_FILTER, route_again

MUTATION_FILTER = "envoy.filters.http.header_mutation"
_CERTIFICATE_HEADER = "x-forwarded-client-cert"
_SEPARATOR = "[^a-z0-9]"


def forgery_removal(guard: AuthPolicy) -> Iterator[tuple[str, Message]]:
    """These go before all other filters."""
    from_tokens = {header for issuer in guard.issuers for _, header in issuer.claim_headers}
    from_tokens |= {issuer.payload_header for issuer in guard.issuers if issuer.payload_header}
    regexes = [_SEPARATOR.join(_words(name)) for name in sorted(from_tokens)]
    spellings: dict[tuple[str, ...], set[str]] = {}
    for name in sorted(_trusted_headers(guard)):
        spellings.setdefault(_words(name), set()).add(name)
    for name, *others in spellings.values():
        if not others:  # Policies that name two spellings tell them apart.
            regexes += _other_spellings(name)
    config = header_mutation_pb2.HeaderMutation()
    for regex in regexes:
        config.mutations.request_mutations.add().remove_on_match.key_matcher.safe_regex.regex = regex
    yield MUTATION_FILTER, config
    if from_tokens:  # A gateway's route has been chosen by now, perhaps by one of these.
        yield STATE_FILTER, route_again()


def _trusted_headers(guard: AuthPolicy) -> set[str]:
    """A dry run or an audit must change no request."""
    rules = (*guard.deny, *(guard.allow or ()), *(rule for check in guard.checks for rule in check.rules))
    names = {each.name[0] for rule in rules for each in rule.conditions if each.attribute is Attribute.HEADER}
    names.update(name for check in guard.checks for name in check.authorizer.to_upstream_on_allow)
    return {_CERTIFICATE_HEADER, *(name.lower() for name in names if not name.startswith(":"))}


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.split(_SEPARATOR, name.lower()))


def _other_spellings(pattern: str) -> Iterator[str]:
    """A regex for each separator, since RE2 cannot say "but not this". A star at either end stands for anything."""
    name = pattern.strip("*")
    words, start, end = _words(name), ".*" * pattern.startswith("*"), ".*" * pattern.endswith("*")
    for position, separator in enumerate(re.findall(_SEPARATOR, name), 1):
        other = f"[^a-z0-9\\x{ord(separator):02x}]"
        yield start + _SEPARATOR.join(words[:position]) + other + _SEPARATOR.join(words[position:]) + end

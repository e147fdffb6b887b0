"""Whether a rule of Envoy's RBAC filters matches, and the facts that decide it."""

from collections.abc import Iterable
from typing import NamedTuple

from envoy.config.rbac.v3 import rbac_pb2

from meshctl.tools.trace import matchers
from meshctl.tools.trace.flow import Flow, Http


class Caller(NamedTuple):
    """All that a rule can ask about. A filter for connections sees no `http`."""

    flow: Flow
    server_name: str
    remote_address: str
    http: Http | None
    metadata: matchers.Metadata


class Verdict(NamedTuple):
    is_match: bool
    facts: tuple[str, ...] = ()


def judge(policy: rbac_pb2.Policy, caller: Caller) -> Verdict:
    either = (_any(_judge(each, caller) for each in part) for part in (policy.principals, policy.permissions))
    return _all(either)


def _all(verdicts: Iterable[Verdict]) -> Verdict:
    facts: list[str] = []
    for verdict in verdicts:
        if not verdict.is_match:
            return verdict
        facts += verdict.facts
    return Verdict(True, tuple(dict.fromkeys(facts)))


def _not(verdict: Verdict) -> Verdict:
    return verdict._replace(is_match=not verdict.is_match)


def _any(verdicts: Iterable[Verdict]) -> Verdict:
    return _not(_all(map(_not, verdicts)))


def _judge(rule: rbac_pb2.Principal | rbac_pb2.Permission, caller: Caller) -> Verdict:
    [(field, value)] = rule.ListFields()
    flow, http = caller.flow, caller.http

    def verdict(is_match: bool, label: str, found: object) -> Verdict:
        return Verdict(is_match, (matchers.fact(label, found),))

    match field.name:
        case "any":
            return Verdict(True)
        case "and_ids" | "and_rules" | "or_ids" | "or_rules":
            members = value.ids if field.name.endswith("ids") else value.rules
            return (_all if field.name.startswith("and") else _any)(_judge(each, caller) for each in members)
        case "not_id" | "not_rule":
            return _not(_judge(value, caller))
        case "authenticated" if flow.peer:
            is_match = matchers.string_matches(value.principal_name, flow.peer)
            return verdict(is_match, "the caller", flow.peer.removeprefix("spiffe://"))
        case "authenticated":
            return Verdict(False, ("the caller has no identity without mutual TLS",))
        case "direct_remote_ip":
            return verdict(matchers.is_in_block(value, flow.source), "the caller's address", flow.source)
        case "remote_ip":
            address = caller.remote_address
            return verdict(matchers.is_in_block(value, address), "the client's address", address)
        case "destination_ip":
            return verdict(matchers.is_in_block(value, flow.address), "the destination", flow.address)
        case "destination_port":
            return Verdict(value == flow.port, (f"the port is {flow.port}",))
        case "requested_server_name":
            is_match = matchers.string_matches(value, caller.server_name)
            return verdict(is_match, "the TLS name", caller.server_name or None)
        case "metadata":
            found = matchers.metadata_value(value, caller.metadata)
            return verdict(matchers.metadata_matches(value, caller.metadata), matchers.metadata_label(value), found)
        case "header" if http:
            return verdict(
                matchers.header_matches(value, http), matchers.header_label(value.name), http.header(value.name)
            )
        case "url_path" if http:
            return verdict(matchers.string_matches(value.path, http.bare_path), "the path", http.bare_path)
    raise ValueError(f"an RBAC rule has {field.name}, which trace does not know")

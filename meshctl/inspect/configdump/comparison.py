"""What the control plane sent to a proxy, against what the proxy's config dump holds."""

import base64
import difflib
import hashlib
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from controlplane.api.introspection_pb2 import SentResource, TypeStatus
from controlplane.model.node_plan import PLAN_TABLE
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS, SDS, ResourceType
from meshctl.client.control_plane import SentConfig
from meshctl.inspect.configdump.decoding import decode
from meshctl.inspect.configdump.references import named_by
from meshctl.inspect.dump import Dump, Holding
from meshctl.inspect.fieldnames import Message
from meshctl.output.yamltext import to_yaml

NOUNS = {CDS: "cluster", LDS: "listener", EDS: "endpoint", RDS: "route", SDS: "secret", ECDS: "filter"}


class State(StrEnum):
    MATCHING = "matching"
    DIFFERENT = "different"
    MISSING = "missing"
    EXTRA = "extra"
    WARMING = "warming"
    REJECTED = "rejected"


class Verdict(NamedTuple):
    """`diff` leads from what was sent to what is in force, if there are both."""

    name: str
    state: State
    reason: str = ""
    diff: tuple[str, ...] = ()


Comparison = dict[ResourceType, list[Verdict]]


def matches(comparison: Comparison) -> bool:
    return all(each.state is State.MATCHING for verdicts in comparison.values() for each in verdicts)


def compare(sent: SentConfig, dump: Dump) -> Comparison:
    held = {kind: dump.holdings(noun) for kind, noun in NOUNS.items()}
    # What only a draining listener or the bootstrap names is no longer, or never was, the control plane's business.
    users = [*held[CDS].values(), *held[LDS].values()]
    in_use = named_by(each for holding in users for each in (holding.active, holding.warming) if each)
    # A dump has endpoints only for the clusters that are in force.
    in_use[EDS] = named_by(holding.active for holding in held[CDS].values() if holding.active)[EDS]
    in_use[RDS] |= held[RDS].keys() & {PLAN_TABLE}
    statuses = {status.type: status for status in sent.proxy.types}
    comparison = {}
    for kind in NOUNS:
        own = {each.name: each for each in sent.resources if each.type == kind.name}
        names = in_use.get(kind, {*own, *(name for name, each in held[kind].items() if each.active or each.warming)})
        comparison[kind] = list(_verdicts(kind, sorted(names), own, held[kind], statuses.get(kind.name, TypeStatus())))
    return comparison


def _verdicts(
    kind: ResourceType,
    names: list[str],
    sent: Mapping[str, SentResource],
    held: Mapping[str, Holding],
    status: TypeStatus,
) -> Iterator[Verdict]:
    # A rejection is of a whole response, of which Envoy still applies the resources that are sound.
    suspects = set(status.rejected_resources)
    for name in names:
        active, warming, error = held.get(name, Holding())
        if name not in sent:
            if active:
                yield Verdict(name, State.EXTRA)
            else:
                yield Verdict(name, State.WARMING if warming else State.MISSING, "the control plane has not sent it")
            continue
        diff = _diff(kind, sent[name], active) if active else ()
        if active and not (diff or warming):
            yield Verdict(name, State.MATCHING)
        elif warming and not error and (kind is not SDS or name not in suspects):
            yield Verdict(name, State.WARMING, diff=diff)
        elif error or name in suspects:
            yield Verdict(name, State.REJECTED, error or status.reason, diff)
        else:
            yield Verdict(name, State.DIFFERENT if active else State.MISSING, diff=diff)


def _diff(kind: ResourceType, sent: SentResource, held: Message) -> tuple[str, ...]:
    if not (sent.content or sent.certificates_sha256):
        return ()
    sides: tuple[object, object]
    if kind is SDS:
        sides = {"certificatesSha256": sent.certificates_sha256}, {"certificatesSha256": _certificates_sha256(held)}
    else:
        decoded = decode(kind.value, sent.content)
        del decoded["@type"]
        sides = (_endpoints(decoded), _endpoints(held)) if kind is EDS else (decoded, held)
    if sides[0] == sides[1]:
        return ()
    ours, theirs = (to_yaml(side).splitlines() for side in sides)
    return tuple(difflib.unified_diff(ours, theirs, "sent", "held", lineterm=""))


def _certificates_sha256(secret: Message) -> str:
    chain = secret.get("tlsCertificate", {}).get("certificateChain")
    source = chain or secret.get("validationContext", {}).get("trustedCa", {})
    return hashlib.sha256(base64.b64decode(source.get("inlineBytes", ""))).hexdigest()


def _endpoints(assignment: Message) -> list[Message]:
    """Envoy does not keep an assignment. It writes a new one from its hosts, with defaults and its view of health."""
    members = [
        {
            "address": member.get("endpoint", {}).get("address"),
            "weight": member.get("loadBalancingWeight", 1),
            "metadata": member.get("metadata", {}),
            "priority": group.get("priority", 0),
            "locality": group.get("locality", {}),
            "localityWeight": group.get("loadBalancingWeight", 0),
        }
        for group in assignment.get("endpoints", ())
        for member in group.get("lbEndpoints", ())
    ]
    return sorted(members, key=lambda member: str(member["address"]))

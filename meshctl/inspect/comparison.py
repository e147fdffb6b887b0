"""What the control plane sent to a proxy, compared with the proxy's config dump, as text or as JSON."""

import base64
import difflib
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from controlplane.api.introspection_pb2 import Proxy, SentResource, TypeStatus
from controlplane.model.balancer import PLAN_TABLE
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS, ResourceType
from meshctl.client.control_plane import SentConfig
from meshctl.inspect.dump import ConfigDump, Message, ResourceState
from meshctl.inspect.resources import NOUNS, decode, named_by
from meshctl.output.terminal import Style, Styler, printable, table
from meshctl.output.yamltext import to_yaml


class SyncState(StrEnum):
    MATCHING = "matching"
    DIFFERENT = "different"
    MISSING = "missing"
    EXTRA = "extra"
    WARMING = "warming"
    REJECTED = "rejected"


_PHRASES = {
    SyncState.DIFFERENT: "differs from what was sent",
    SyncState.MISSING: "is missing from Envoy",
    SyncState.EXTRA: "is in Envoy, but was not sent or has been removed",
    SyncState.WARMING: "is warming, and not yet in force",
    SyncState.REJECTED: "was rejected",
}
_DIFF_STYLES = {"-": Style.RED, "+": Style.GREEN, "@": Style.CYAN}


class ResourceComparison(NamedTuple):
    """How one resource compares. `diff` leads from what was sent to what is in force, if there are both."""

    name: str
    state: SyncState
    reason: str = ""
    diff: tuple[str, ...] = ()


Comparison = dict[ResourceType, list[ResourceComparison]]


def matches(comparison: Comparison) -> bool:
    return all(resource.state is SyncState.MATCHING for resources in comparison.values() for resource in resources)


def compare(sent: SentConfig, dump: ConfigDump) -> Comparison:
    held = {kind: dump.resource_states(noun) for kind, noun in NOUNS.items()}
    # What only a draining listener or the bootstrap names is no longer, or never was, the control plane's business.
    users = [*held[CDS].values(), *held[LDS].values()]
    in_use = named_by(message for state in users for message in (state.active, state.warming) if message)
    # A dump has endpoints only for the clusters that are in force.
    in_use[EDS] = named_by(state.active for state in held[CDS].values() if state.active)[EDS]
    in_use[RDS] |= held[RDS].keys() & {PLAN_TABLE}
    statuses = {status.type: status for status in sent.proxy.types}
    comparison = {}
    for kind in NOUNS:
        own = {resource.name: resource for resource in sent.resources if resource.type == kind.name}
        names = in_use.get(kind, {*own, *(name for name, state in held[kind].items() if state.active or state.warming)})
        comparison[kind] = list(
            _compare_resources(kind, sorted(names), own, held[kind], statuses.get(kind.name, TypeStatus()))
        )
    return comparison


def _compare_resources(
    kind: ResourceType,
    names: list[str],
    sent: Mapping[str, SentResource],
    held: Mapping[str, ResourceState],
    status: TypeStatus,
) -> Iterator[ResourceComparison]:
    # A rejection is of a whole response, of which Envoy still applies the resources that are sound.
    rejected = set(status.rejected_resources)
    for name in names:
        active, warming, error = held.get(name, ResourceState())
        if name not in sent:
            if active:
                yield ResourceComparison(name, SyncState.EXTRA)
            else:
                yield ResourceComparison(
                    name, SyncState.WARMING if warming else SyncState.MISSING, "the control plane has not sent it"
                )
            continue
        diff = _diff(kind, sent[name], active) if active else ()
        if active and not (diff or warming):
            yield ResourceComparison(name, SyncState.MATCHING)
        elif warming and not error and (kind is not SDS or name not in rejected):
            yield ResourceComparison(name, SyncState.WARMING, diff=diff)
        elif error or name in rejected:
            yield ResourceComparison(name, SyncState.REJECTED, error or status.reason, diff)
        else:
            yield ResourceComparison(name, SyncState.DIFFERENT if active else SyncState.MISSING, diff=diff)


def _diff(kind: ResourceType, sent: SentResource, held: Message) -> tuple[str, ...]:
    if not (sent.content or sent.certificates_sha256):
        return ()
    sides: tuple[object, object]
    if kind is SDS:
        sides = {"certificatesSha256": sent.certificates_sha256}, {"certificatesSha256": _certificates_sha256(held)}
    else:
        decoded = decode(kind.value, sent.content)
        del decoded["@type"]
        sides = _comparable(kind, decoded), _comparable(kind, held)
    if sides[0] == sides[1]:
        return ()
    ours, theirs = (to_yaml(side).splitlines() for side in sides)
    return tuple(difflib.unified_diff(ours, theirs, "sent", "held", lineterm=""))


def _comparable(kind: ResourceType, resource: Message) -> object:
    if kind is RDS and "vhds" in resource:  # Envoy puts such a table together anew, in an order of its own.
        hosts = sorted(resource.get("virtualHosts", ()), key=lambda host: host.get("name", ""))
        return resource | {"virtualHosts": hosts}
    if kind is CDS:  # A proxy that was kept waiting by a DNS lookup was sent the same cluster with this field.
        return {name: value for name, value in resource.items() if name != "waitForWarmOnInit"}
    return _endpoints(resource) if kind is EDS else resource


def _certificates_sha256(secret: Message) -> str:
    chain = secret.get("tlsCertificate", {}).get("certificateChain")
    source = chain or secret.get("validationContext", {}).get("trustedCa", {})
    return hashlib.sha256(base64.b64decode(source.get("inlineBytes", ""))).hexdigest()


def _endpoints(assignment: Message) -> list[Message]:
    """The comparable fields of each endpoint. Envoy dumps an assignment anew, with defaults and its view of health."""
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


def text_lines(proxy: Proxy, replica: str, comparison: Comparison, styled: Styler) -> Iterator[str]:
    name = f"{proxy.name}.{proxy.namespace}"
    counts = {kind: Counter(resource.state for resource in resources) for kind, resources in comparison.items()}
    rows = ([kind.name, *(count[state] or "-" for state in SyncState)] for kind, count in counts.items())
    yield table(["TYPE", *(state.upper() for state in SyncState)], rows)
    for kind, resources in comparison.items():
        for resource in resources:
            if resource.state is SyncState.MATCHING:
                continue
            style = Style.YELLOW if resource.state is SyncState.WARMING else Style.RED
            heading = styled(f"{kind.name} {NOUNS[kind]} {resource.name} {_PHRASES[resource.state]}", style)
            yield f"\n{heading}{printable(f': {resource.reason}') if resource.reason else ''}"
            yield from (styled(line, _DIFF_STYLES.get(line[0])) for line in resource.diff)
    yield ""
    if behind := [status.type for status in proxy.types if status.state == TypeStatus.STALE]:
        yield styled(f"A change to {', '.join(behind)} is waiting to be sent or to be acknowledged.", Style.YELLOW)
    sender = f"replica {replica}" if replica else "the control plane"
    if matches(comparison):
        yield styled(f"{name} holds what {sender} sent.", Style.GREEN)
    else:
        yield styled(f"{name} does not hold what {sender} sent.", Style.RED)


def as_document(proxy: Proxy, replica: str, comparison: Comparison) -> dict[str, object]:
    """The JSON output. Programs read it, so fields are only ever added."""
    states = {status.type: TypeStatus.State.Name(status.state) for status in proxy.types}
    types = [
        {
            "type": kind.name,
            "state": states[kind.name],
            "resources": [
                resource._asdict() | {"state": resource.state.value, "diff": "\n".join(resource.diff)}
                for resource in found
            ],
        }
        for kind, found in comparison.items()
    ]
    identity = {"name": proxy.name, "namespace": proxy.namespace, "protocol": proxy.protocol, "replica": replica}
    return identity | {"matches": matches(comparison), "types": types}

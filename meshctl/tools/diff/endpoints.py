"""Changes to the endpoints behind a host or a subset."""

from collections import defaultdict
from collections.abc import Iterator

from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment

from controlplane.model.names import POD_ADDRESSES, url_host
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded, pod_addresses_in
from meshctl.inspect.clusters import ClusterName
from meshctl.output.words import some
from meshctl.tools.diff.result import Change, Implied, Topic, reach
from meshctl.tools.diff.sides import Names, Side
from meshctl.tools.diff.wording import said

_Members = dict[tuple[str, int], dict[str, str]]  # The traits of each address and port.


def member_changes(
    names: Names, subject: str, before: ClusterLoadAssignment, after: ClusterLoadAssignment
) -> list[Change]:
    old, new = _members(before), _members(after)
    changes = []
    if old.keys() != new.keys():
        shows_ports = len({port for _, port in (*old, *new)}) > 1
        moves = [
            f"{verb} {some(_name(side, *member, shows_ports) for member in these if member not in those)}"
            for verb, side, these, those in (("gains", names.after, new, old), ("loses", names.before, old, new))
            if these.keys() - those.keys()
        ]
        count = "no endpoint" if not new else "1 endpoint" if len(new) == 1 else f"{len(new)} endpoints"
        changes.append(Change(Topic.ENDPOINTS, subject, f"{'; '.join(moves)}; has {count}"))
    alike = defaultdict(list)
    for member in (each for each in new if each in old):
        for trait, value in new[member].items():
            if value != old[member][trait]:
                alike[trait, old[member][trait], value].append(_name(names.after, *member, False))
    for (trait, was, now), who in alike.items():
        changes.append(Change(Topic.ENDPOINTS, subject, f"{trait} {some(who)}", was, now))
    return changes or [Change(Topic.ENDPOINTS, subject, *each) for each in said(before, after, ())]


def endpoint_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[Change | Implied]:
    """Endpoints come and go with their cluster, which tells of it. Those of a new subset are worth knowing."""
    if after is None:
        return
    subject, new = names.cluster(after.name), decoded(after, ClusterLoadAssignment)
    if before:
        yield from member_changes(names, subject, decoded(before, ClusterLoadAssignment), new)
        return
    members = some(_name(names.after, *member, False) for member in _members(new))
    change = Change(Topic.ENDPOINTS, subject, f"endpoints: {members or 'none'}")
    host, _, port, _ = ClusterName.parse(after.name)
    is_old = host in names.before.services
    yield Implied(change, reach(names.host(host, port), True)) if is_old else change


def pod_address_changes(names: Names, before: Resource | None, after: Resource | None) -> Iterator[Implied]:
    """Nearly always, a change to endpoints or to a listener has told of it."""
    either = before or after
    if either and either.name.startswith(POD_ADDRESSES):
        old, new = (pod_addresses_in(each) if each else set() for each in (before, after))
        subject = f"pods' own addresses on port {either.name.split('|')[1]}"
        for side, these, was, now in ((names.after, new - old, "off", "on"), (names.before, old - new, "on", "off")):
            if these:
                who = some(_name(side, address, 0, False) for address in sorted(these))
                yield Implied(Change(Topic.ENDPOINTS, subject, f"mutual TLS to {who}", was, now, is_own=True), None)


def _members(assignment: ClusterLoadAssignment) -> _Members:
    members = {}
    for group in assignment.endpoints:
        place = "/".join(filter(None, (group.locality.region, group.locality.zone, group.locality.sub_zone)))
        weight = group.load_balancing_weight.value
        is_usual = weight in (0, sum(each.load_balancing_weight.value or 1 for each in group.lb_endpoints))
        for member in group.lb_endpoints:
            address = member.endpoint.address
            members[address.socket_address.address or address.pipe.path, address.socket_address.port_value] = {
                "mutual TLS to": "on" if member.HasField("metadata") else "off",
                "weight of": str(member.load_balancing_weight.value or 1),
                "priority of": str(group.priority),
                "locality of": place or "none",
                "weight of the locality of": "its endpoints'" if is_usual else str(weight),
            }
    return members


def _name(side: Side, address: str, port: int, shows_port: bool) -> str:
    name = side.pod_names.get(address, url_host(address))
    return f"{name}:{port}" if port and shows_port else name

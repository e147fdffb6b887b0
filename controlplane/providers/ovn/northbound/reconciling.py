"""One transaction that makes an owner's rows what a plan says, and changes nothing else but references to them."""

import contextlib
import ipaddress
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ovs.db.idl import Transaction

from controlplane.model.ovn import LoadBalancerRow, OvnOutcome, OvnPlan, Problem
from controlplane.providers.ovn.northbound.connection import CachedRow, NorthboundIdl

OWNER = "meshctl.io/owner"
SERVICE = "meshctl.io/service"
_Socket = tuple[str, str, str]  # Protocol, address and port. A VIP with no port takes every protocol and port.


def _socket(protocol: str, vip: str) -> _Socket:
    has_port = "]:" in vip or vip.count(":") == 1
    address, _, port = vip.strip().rpartition(":") if has_port else (vip.strip(), "", "")
    if ":" in address:
        with contextlib.suppress(ValueError):  # The database takes any text.
            address = str(ipaddress.ip_address(address.strip("[]")))
    return protocol if port else "", address, port


def _in_place(before: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """OVN hashes a client to a position, so as many backends as can keep theirs."""
    staying = set(wanted)
    slots = list(dict.fromkeys(before))[: len(wanted)]
    slots += [""] * (len(wanted) - len(slots))
    homeless = iter(sorted(staying.difference(slots)))
    return [backend if backend in staying else next(homeless) for backend in slots]


class Reconciliation:
    def __init__(self, replica: NorthboundIdl, plan: OvnPlan) -> None:
        self.transaction = Transaction(replica)
        self._table, self._plan, self._settings = replica.tables["Load_Balancer"], plan, plan.settings
        self._known_fields = set(self._table.columns["selection_fields"].type.key.enum.as_list())
        switches, routers = replica.rows("Logical_Switch"), replica.rows("Logical_Router")
        self._shared: list[Problem] = []
        self._targets = {
            *self._named("switch", plan.settings.switches, switches),
            *self._named("router", plan.settings.routers, routers),
        }
        self._are_names_right = not self._shared
        self._holders = defaultdict[int, set[CachedRow]](set)
        for holder in (*switches, *routers):
            for key in holder.load_balancer:
                self._holders[key].add(holder)
        balancers = replica.rows("Load_Balancer")
        self._own = {row.key: row for row in balancers if row.external_ids.get(OWNER) == plan.settings.owner}
        self._taken = dict(self._foreign_vips(balancers, replica.rows("Load_Balancer_Group")))

    def _named(self, kind: str, names: tuple[str, ...], rows: list[CachedRow]) -> Iterator[CachedRow]:
        by_name = defaultdict(list)
        for row in rows:
            by_name[row.name].append(row)
        for name in dict.fromkeys(names):
            found = by_name[name]
            if len(found) != 1:
                reason, count = ("Ambiguous", "more than one") if found else ("Missing", "no")
                self._shared.append(Problem(reason + kind.title(), f"there is {count} logical {kind} {name!r}"))
            elif kind == "router" and not found[0].options.get("chassis"):
                self._shared.append(Problem("NotAGateway", f"the router {name!r} has no options:chassis"))
            else:
                yield found[0]

    def _foreign_vips(self, balancers: list[CachedRow], groups: list[CachedRow]) -> Iterator[tuple[_Socket, str]]:
        """Only those on our switches and routers: elsewhere, the same address is another network's."""
        used = {key for target in self._targets for key in target.load_balancer_group}
        in_groups = {key for group in groups if group.key in used for key in group.load_balancer}
        for row in balancers:
            if row.key not in self._own and (row.key in in_groups or self._holders[row.key] & self._targets):
                name = f"the Load_Balancer {row.name or str(row.row.uuid)!r:.100}"
                yield from ((_socket(next(iter(row.protocol), "tcp"), vip), name) for vip in row.vips)

    def run(self) -> OvnOutcome:
        existing = {row.name: row for row in self._own.values()}
        problems = {service: list(self._lacks(rows)) for service, rows in self._plan.services.items()}
        wanted = [(service, row) for service, rows in self._plan.services.items() for row in rows]
        unwanted = dict(self._own)
        # An address that a Service names comes before a node port.
        for service, row in sorted(wanted, key=lambda item: item[1].is_for_node_ports):
            name = f"meshctl/{self._settings.owner}/{service}/{row.name}"
            if current := existing.get(name):
                del unwanted[current.key]
            vips = self._vips(service, row, current, problems[service])
            written = self._write(name, service, row, vips, current)
            self._attach(written, self._holders[current.key] if current else set())
        for stale in unwanted.values():
            stale.row.verify("external_ids")
            stale.row.delete()  # References to it are weak, and go with it.
        return OvnOutcome(tuple(self._shared), {service: tuple(found) for service, found in problems.items()})

    def _lacks(self, rows: tuple[LoadBalancerRow, ...]) -> Iterator[Problem]:
        if not rows:
            yield Problem("NoAddress", "the Service has no address and port of its own to serve")
        if any(row.is_for_node_ports and not row.vips for row in rows):
            yield Problem("NoNodes", "no Node has an address for its node ports")
        if any(row.is_for_node_ports for row in rows) and not self._settings.routers:
            yield Problem("NoRouter", "the settings name no router, so only pods reach its node ports")
        of_ipv6 = (row for row in rows if any(vip.startswith("[") for vip in row.vips))
        if "ipv6_src" not in self._known_fields and any("tp_src" not in row.selection_fields for row in of_ipv6):
            yield Problem("Unsupported", "before 25.03 OVN hashes no IPv6 address, so all such clients share one pod")

    def _vips(
        self, service: str, row: LoadBalancerRow, current: CachedRow | None, problems: list[Problem]
    ) -> dict[str, str]:
        """A VIP that another row has is not added. One that is ours already stays, or both owners might give way."""
        before = current.vips if current and self._holders[current.key] & self._targets else {}
        vips, conflicts = {}, defaultdict(list)
        for vip, backends in row.vips.items():
            socket = _socket(row.protocol, vip)
            if other := self._taken.get(socket) or self._taken.get(("", socket[1], "")):
                conflicts[other].append(vip)
            if not other or vip in before:
                vips[vip] = ",".join(_in_place(before.get(vip, "").split(","), backends))
                self._taken.setdefault(socket, f"Service {service}")
        problems += (
            Problem("AddressInUse", f"{other} has {row.protocol.upper()} {', '.join(held)}")
            for other, held in conflicts.items()
        )
        return vips

    def _write(
        self, name: str, service: str, row: LoadBalancerRow, vips: dict[str, str], current: CachedRow | None
    ) -> Any:
        columns = {
            "name": name,
            "protocol": [row.protocol],
            "vips": vips,
            "selection_fields": sorted(self._known_fields.intersection(row.selection_fields)),
            "options": row.options,
            "health_check": [],
            "external_ids": {OWNER: self._settings.owner, SERVICE: service},
        }
        written = current.row if current else self.transaction.insert(self._table)
        for column, value in columns.items():
            if not current or getattr(current, column) != value:
                written.verify("external_ids")  # It may have been given away since we last heard.
                setattr(written, column, value)
        return written

    def _attach(self, row: Any, holders: set[CachedRow]) -> None:
        for target in self._targets - holders:
            target.row.addvalue("load_balancer", row)
        # A name that finds nothing may be a slip for one that the row is on.
        if self._are_names_right:
            for other in holders - self._targets:
                other.row.delvalue("load_balancer", row)

"""Each load balancer as the compiler has it, with the state that its provider has reported."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.reported import PREFIX, PROGRAMMED, StatusCondition, reported
from controlplane.explain.gateway_addresses import GatewayAddresses, gateway_addresses
from controlplane.explain.gateways import load_balancers
from controlplane.model.balancer import Balancer, Frontend
from controlplane.model.names import url_host
from controlplane.status.conditions import StoredStatus
from meshctl.inputs.mesh import CompiledMesh
from meshctl.output.terminal import some

HEADINGS = ("NAMESPACE", "NAME", "PROVIDER", "ADDRESSES", "BACKENDS", "STATE")


class BalancerRow(NamedTuple):
    kind: str
    namespace: str
    name: str
    provider: str
    addresses: list[str]
    backends: list[str]
    state: str
    message: str
    problems: list[str]

    def cells(self, is_whole: bool) -> tuple[str, ...]:
        addresses, backends = (
            some(names, most=sys.maxsize if is_whole else 2) or "none" for names in (self.addresses, self.backends)
        )
        return self.namespace, f"{self.kind.lower()}/{self.name}", self.provider, addresses, backends, self.state

    def as_document(self) -> dict[str, object]:
        """The JSON output. Programs read this, so fields are only ever added."""
        return self._asdict()


def listing(mesh: CompiledMesh) -> list[BalancerRow]:
    entries = [_row(mesh, key, balancer) for key, balancer in load_balancers(mesh.db).items()]
    entries += [_gateway_row(mesh, gateway) for gateway in gateway_addresses(mesh.db)]
    return sorted(entries, key=lambda row: (row.namespace, row.kind, row.name))


def _endpoint(address: str, port: int, transport: str) -> str:
    return f"{url_host(address) or '*'}:{port}" + ("/UDP" if transport == "UDP" else "")


def _address(frontend: Frontend) -> str:
    return _endpoint(frontend.address, frontend.port, frontend.transport)


def _backends(balancer: Balancer) -> Iterator[str]:
    for pool in balancer.pools:
        yield from (
            f"{url_host(member.address)}:{member.port}" for family in (False, True) for member in pool.usable(family)
        )
        yield from [f"{pool.external_name}:{pool.port}"] if pool.external_name else ()


def _state(mesh: CompiledMesh, key: ObjectKey, programmed: StatusCondition | None) -> tuple[str, str, list[str]]:
    """The state, its message, and the problems."""
    problems = [f"{problem.field}: {problem.message}" for problem in mesh.diagnostics(key)]
    if programmed is None:
        return "Pending" if key in mesh.inputs.cluster.raw else "NotApplied", "", problems
    message = programmed.message
    return programmed.reason, message, [message, *problems] if programmed.status != "True" and message else problems


def _row(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer) -> BalancerRow:
    written = reported(mesh.inputs.cluster.raw.get(key) or {"metadata": {}})
    programmed = next((entry for entry in written.conditions if entry.type == PREFIX + PROGRAMMED), None)
    addresses = list(dict.fromkeys(map(_address, balancer.frontends) if key.is_a(SERVICE) else written.addresses))
    backends, state = list(dict.fromkeys(_backends(balancer))), _state(mesh, key, programmed)
    return BalancerRow(key.kind, key.namespace, key.name, balancer.provider.value, addresses, backends, *state)


def _gateway_row(mesh: CompiledMesh, gateway: GatewayAddresses) -> BalancerRow:
    key = gateway.key
    live = mesh.inputs.cluster.raw.get(key) or {"metadata": {}}
    programmed = StoredStatus(live.get("status")).get(PROGRAMMED, live["metadata"].get("generation", 0))
    addresses = [_endpoint(address, *port) for address in gateway.addresses for port in gateway.ports]
    state = _state(mesh, key, programmed)
    return BalancerRow(key.kind, key.namespace, key.name, "gateway-api", addresses, gateway.proxies, *state)

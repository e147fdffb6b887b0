"""Each load balancer as the compiler has it, with the state that its provider has reported."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.keys import SERVICE, ObjectKey
from controlplane.config.kubernetes.reported import PREFIX, reported
from controlplane.explain.gateways import load_balancers
from controlplane.model.balancer import Balancer, Frontend
from controlplane.model.names import url_host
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
    entries = (_row(mesh, key, balancer) for key, balancer in load_balancers(mesh.db).items())
    return sorted(entries, key=lambda row: (row.namespace, row.kind, row.name))


def _address(frontend: Frontend) -> str:
    return f"{url_host(frontend.address) or '*'}:{frontend.port}" + ("/UDP" if frontend.transport == "UDP" else "")


def _backends(balancer: Balancer) -> Iterator[str]:
    for pool in balancer.pools:
        yield from (
            f"{url_host(member.address)}:{member.port}" for family in (False, True) for member in pool.usable(family)
        )
        yield from [f"{pool.external_name}:{pool.port}"] if pool.external_name else ()


def _row(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer) -> BalancerRow:
    live = mesh.inputs.cluster.raw.get(key)
    written = reported(live or {"metadata": {}})
    condition = next((entry for entry in written.conditions if entry.type == f"{PREFIX}Programmed"), None)
    state, message = (condition.reason, condition.message) if condition else ("Pending" if live else "NotApplied", "")
    problems = [f"{problem.field}: {problem.message}" for problem in mesh.diagnostics(key)]
    return BalancerRow(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        provider=balancer.provider.value,
        addresses=list(dict.fromkeys(map(_address, balancer.frontends) if key.is_a(SERVICE) else written.addresses)),
        backends=list(dict.fromkeys(_backends(balancer))),
        state=state,
        message=message,
        problems=[message, *problems] if condition and condition.status != "True" and message else problems,
    )

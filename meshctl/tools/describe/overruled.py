"""What is written for a host or a gateway and is not in force, each with the reason that selection gives."""

from collections.abc import Iterator

from controlplane.config.kubernetes.service import Service
from controlplane.explain import Loser, LossReason
from controlplane.explain.backend_policies import policies_in_force
from controlplane.explain.gateways import lost_listeners
from controlplane.explain.routes import Caller, EffectiveRoute, unused_route_sets
from controlplane.explain.services import overruled_definitions
from controlplane.model.proxy import Proxy
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import Setting

_WHY = {
    LossReason.NOT_EXPORTED: "it is not exported to the caller",
    LossReason.NOT_IMPORTED: "the caller's Sidecar does not import it",
    LossReason.NOT_SELECTED: "it does not select the caller",
    LossReason.OTHER_NAMESPACE: "it is for callers in its own namespace",
    LossReason.NO_RULE_APPLIES: "none of its rules is for this caller and these ports",
    LossReason.OUTRANKED: "{} comes first",
    LossReason.TRAFFIC_POLICY_TAKEN: "{} comes first",
    LossReason.SUBSET_TAKEN: "another rule has this name",
    LossReason.PORT_TAKEN: "{} has it",
    LossReason.SNI_TAKEN: "{} has it",
}


def _setting(mesh: CompiledMesh, loser: Loser, why: str = "") -> Setting:
    source, port = loser.source, loser.listener and loser.listener.port
    names = {
        LossReason.TRAFFIC_POLICY_TAKEN: "trafficPolicy",
        LossReason.SUBSET_TAKEN: f"subset {loser.name}",
        LossReason.PORT_TAKEN: f"port {port}",
        LossReason.SNI_TAKEN: f"{loser.name}:{port}",
    }
    if loser.reason is LossReason.NOT_SELECTED:
        source = source.at("spec", "workloadSelector")
    why = why or _WHY[loser.reason]
    return Setting(names.get(loser.reason, source.key.kind), why.format(loser.winner), mesh.locate(source))


def overruled_for_host(
    mesh: CompiledMesh, caller: Caller, named: Service, service: Service, routes: list[EffectiveRoute]
) -> Iterator[Setting]:
    """`service` is what `named` resolves to."""
    for key in overruled_definitions(mesh.db, named):
        yield Setting(key.kind, f"{named.meta.key} is used instead", mesh.source(key))
    if not caller.gateway:
        yield from (_setting(mesh, loser) for loser in unused_route_sets(mesh.db, caller, named.host, routes))
    for loser in policies_in_force(mesh.db, caller.scope, service)[1]:
        yield _setting(mesh, loser, "{} is used instead" if loser.reason is LossReason.OUTRANKED else "")


def overruled_servers(mesh: CompiledMesh, proxy: Proxy) -> Iterator[Setting]:
    return (_setting(mesh, loser) for loser in lost_listeners(mesh.db, proxy))

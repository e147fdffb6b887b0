"""Which connections between sidecars use mutual TLS."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.meta import oldest_first
from controlplane.config.peer_authentication import Mode, PeerAuthentication
from controlplane.config.pod import Pod
from controlplane.incremental import Database, Index, query
from controlplane.model.names import ROOT_NAMESPACE
from controlplane.model.value import Labels, Value
from controlplane.translate.kubernetes.endpoints import backends, selected_pods
from controlplane.translate.kubernetes.services import service_at
from controlplane.translate.tables import PEER_AUTHENTICATIONS

_BY_NAMESPACE = Index(PEER_AUTHENTICATIONS, lambda policy: [(policy.meta.namespace, policy)])


class PeerModes(Value, frozen=True):
    default: Mode = "PERMISSIVE"
    by_port: tuple[tuple[int, Mode], ...] = ()

    def on(self, port: int) -> Mode:
        return dict(self.by_port).get(port, self.default)


def policies_in(db: Database, namespace: str) -> list[PeerAuthentication]:
    return oldest_first(db.find(_BY_NAMESPACE, namespace))


@query
def peer_modes(db: Database, namespace: str, labels: Labels) -> PeerModes:
    """The workload's oldest policy, over its namespace's, over the mesh's. UNSET inherits."""
    local = policies_in(db, namespace)
    if any(policy.is_unclear and policy.selector <= labels for policy in local):
        return PeerModes("STRICT")  # Its level is in doubt too, so it must not lose to an older or a narrower one.
    mesh_wide = [policy for policy in policies_in(db, ROOT_NAMESPACE) if not policy.selector]
    levels = (
        sorted(mesh_wide, key=lambda policy: not policy.is_unclear),
        [policy for policy in local if not policy.selector],
        [policy for policy in local if policy.selector and policy.selector <= labels],
    )
    modes = PeerModes()
    for policy in (level[0] for level in levels if level):
        default = modes.default if policy.mode == "UNSET" else policy.mode
        modes = PeerModes(default, tuple(entry for entry in policy.by_port if entry[1] != "UNSET"))
    return modes


def check_peer_authentication(db: Database, policy: PeerAuthentication, report: Report) -> None:
    first = next(other for other in policies_in(db, policy.meta.namespace) if other.selector == policy.selector)
    if first != policy and not policy.is_unclear:
        report.add(Code.CONFLICT, ("spec",), f"{first.meta.key} is for the same workloads, and is used instead")


def accepts_mutual_tls(db: Database, pod: Pod | None, port: int) -> bool:
    return bool(pod and pod.captures(port) and peer_modes(db, pod.key.namespace, pod.labels).on(port) != "DISABLE")


@query
def server_identities(db: Database, host: str) -> tuple[str, ...]:
    """Pods that are not ready count too, so that clients know an identity before they are sent to it."""
    service = service_at(db, host)
    pods = [*(selected_pods(db, service) if service else ()), *(backend.pod for backend in backends(db, host))]
    return tuple(sorted({pod.identity for pod in pods if pod and pod.has_sidecar}))


@query
def is_wholly_meshed(db: Database, host: str, port_name: str) -> bool:
    members = [each for each in backends(db, host) if each.port_name == port_name and not each.awaits_pod]
    return bool(members) and all(accepts_mutual_tls(db, each.pod, each.endpoint.port) for each in members)

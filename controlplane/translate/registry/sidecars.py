"""Which Sidecar applies to a workload."""

from msgspec.structs import replace

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener, Sidecar
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.listener import can_bind
from controlplane.model.proxy import Proxy
from controlplane.model.value import Labels
from controlplane.translate.mesh_settings import mesh_outbound_policy, naming
from controlplane.translate.registry.workloads import pod_of
from controlplane.translate.tables import SIDECARS

_BY_LABEL = Index(SIDECARS, lambda sidecar: [((sidecar.meta.namespace, min(sidecar.selector, default=None)), sidecar)])
_EVERY_PORT = (EgressListener(EVERYTHING),)


def sidecars_for(db: Database, namespace: str, labels: Labels) -> list[Sidecar]:
    """Those that select the workload, then its namespace's default, then the mesh's. Only the first is used."""
    filed = (sidecar for label in labels for sidecar in db.find(_BY_LABEL, (namespace, label)))
    found = oldest_first(sidecar for sidecar in filed if sidecar.selector <= labels)
    for each in dict.fromkeys((namespace, naming(db).root_namespace)):
        found += oldest_first(db.find(_BY_LABEL, (each, None)))
    return found


@query
def sidecar_for(db: Database, namespace: str, labels: Labels) -> Sidecar | None:
    return next(iter(sidecars_for(db, namespace, labels)), None)


def sidecar_of(db: Database, proxy: Proxy) -> Sidecar | None:
    return sidecar_for(db, proxy.namespace, pod_of(db, proxy).labels) if proxy.role == "sidecar" else None


@query
def egress_of(db: Database, proxy: Proxy) -> tuple[tuple[EgressListener, ...], OutboundPolicy]:
    """The listeners that the proxy can have, the one for every other port first, and what it does with the rest."""
    sidecar = sidecar_of(db, proxy)
    written = _EVERY_PORT if sidecar is None or sidecar.egress is None else sidecar.egress
    listeners = (
        replace(egress, imports=egress.imports.seen_from(proxy.namespace))
        for egress in sorted(written, key=lambda egress: not egress.is_for_every_port)
        if not egress.has_socket or can_bind(egress.bind, proxy.addresses)
    )
    return tuple(listeners), (sidecar and sidecar.outbound_policy) or mesh_outbound_policy(db)

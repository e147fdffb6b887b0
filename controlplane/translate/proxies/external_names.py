"""The ExternalNames that a confined destination may not be, since the gateway would call the cluster as itself."""

import re

from controlplane.config.keys import NAMESPACE, NODE, SERVICE
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, query
from controlplane.model.names import CLUSTER_DOMAIN, is_dns_name
from controlplane.model.proxy import Scope
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.registry.endpoints import pods_at
from controlplane.translate.registry.services import address_owner, resolve, service_at
from controlplane.translate.tables import NAMESPACES, NODES, SERVICE_ENTRIES, SERVICES, mesh_config, naming

# A resolver takes a name that ends in a number for an address, in decimal, octal or hexadecimal.
_ADDRESS = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
_OWN_MACHINE = re.compile(r"(.*\.)?(localhost|localdomain6?)")
# A cloud's names for the node's own metadata, and for the addresses that nodes and pods have.
_CLOUD = re.compile(r"(metadata|instance-data)\.(.*\.)?(internal|goog)|ip(-[0-9]+){4}\.(.*\.)?internal")


def _is_completed_by_search(db: Database, name: str, home: str) -> bool:
    """A pod's resolver first tries a name under HOME.svc.DOMAIN, svc.DOMAIN and DOMAIN."""
    *_, before, last = "", *name.split(".")
    if not before or last in ("svc", "pod"):
        return True
    namespace = db.get(NAMESPACES, NAMESPACE.key("", last))
    if namespace and not mesh_config(db).discovery.selects(namespace.labels):
        return True  # Its Services are not known.
    in_home = db.get(SERVICES, SERVICE.key(home, last))
    return bool(db.get(SERVICES, SERVICE.key(last, before)) or (in_home and in_home.is_headless))


def _is_inside(db: Database, name: str, home: str) -> bool:
    return (
        f".{name}".endswith((f".{naming(db).cluster_domain}", f".{CLUSTER_DOMAIN}"))
        or any(pattern.fullmatch(name) for pattern in (_OWN_MACHINE, _CLOUD))
        or db.get(NODES, NODE.key("", name)) is not None
        or _is_completed_by_search(db, name, home)
    )


def _leads_inside(db: Database, service: Service, home: str) -> bool:
    """For the host of a ServiceEntry."""
    entries = [entry for key in (service.meta.key, *service.merged) if (entry := db.get(SERVICE_ENTRIES, key))]
    addresses = (workload.address for entry in entries for workload in entry.workloads or ())
    return (
        not service.is_outside_mesh
        or any(entry.selector is not None for entry in entries)
        or any(
            _is_inside(db, at, home) if is_dns_name(at) else pods_at(db, at) or address_owner(db, at)
            for at in addresses
        )
    )


@query
def external_name_refusal(db: Database, scope: Scope, host: str, port: int) -> str:
    """Why the gateway does not follow this backend, if it does not."""
    service = service_at(db, scope, host)
    if service is None or not (name := service.external_name):
        return ""
    alias, target = f"{service.meta.key} is an ExternalName for {name}", resolve(db, scope, host) or service
    if _ADDRESS.fullmatch(name):
        return f"{alias}, which is an address and not a name"
    if _is_inside(db, name, scope.namespace):
        return f"{alias}, which is inside the cluster"
    if target.is_entry and _leads_inside(db, target, scope.namespace):
        return f"{alias}, which {target.meta.key} places inside the mesh"
    # Anyone can make a public name resolve to a pod's address.
    clusters = (cluster for cluster in service_clusters(db, scope, target.host).values() if cluster.port == port)
    if any(cluster.tls and cluster.tls.mode == "ISTIO_MUTUAL" for cluster in clusters):
        return f"{alias}, to which a DestinationRule's ISTIO_MUTUAL would present the gateway's identity"
    return ""

"""Which gateways serve Ingresses, and the servers that they open for them."""

from controlplane.config.istio.gateway import Server
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.meta import Meta
from controlplane.config.routing.listener import Credential, GrantedSecret, ListenerHost, Traffic
from controlplane.incremental import Database, query
from controlplane.model.balancer import ProviderName
from controlplane.model.value import Labels
from controlplane.translate.frontends.ingress.paths import HostGroup, certificates, ingresses_of, members
from controlplane.translate.registry.endpoints import selected_pods
from controlplane.translate.tables import INGRESSES, settings

SELECTOR = frozenset({("istio", "ingressgateway")})
HTTP_PORT, HTTPS_PORT = 80, 443


def serves_ingresses(db: Database, namespace: str, labels: Labels) -> bool:
    """Such a pod is sent keys from every namespace, so a label alone must not be enough."""
    return labels >= SELECTOR and namespace == settings(db).namespace


def gateway_pods(db: Database) -> list[Pod]:
    """A proxy with a bootstrap of its own is not marked as a gateway, but neither is Istio's gateway beside ours."""
    pods = list(selected_pods(db, settings(db).namespace, SELECTOR))
    return [pod for pod in pods if pod.is_gateway] or pods


def host_keeper(db: Database, ingress: Ingress, host: str) -> ObjectKey | None:
    """The older Ingress of another namespace whose clients a certificate for this host would be shown to."""
    oldest = next(iter(members(db, HostGroup(ProviderName.GATEWAY, host))), None)
    is_kept = oldest and oldest.meta < ingress.meta and not oldest.admits(ingress.meta.namespace)
    return oldest.meta.key if oldest and is_kept else None


def _server(position: int, hosts: list[str], credential: Credential | None) -> Server:
    patterns = tuple(ListenerHost("*", host) for host in hosts)
    return Server(position, HTTPS_PORT if credential else HTTP_PORT, "", patterns, Traffic.HTTP, credential)


@query
def _servers_of(db: Database, key: ObjectKey) -> tuple[tuple[Meta, Server], ...]:
    """The first is for plain HTTP. A certificate that cannot be used has none, so its hosts get the next closest."""
    if (ingress := db.get(INGRESSES, key)) is None:
        return ()
    servers = [_server(0, ["*"], None)]
    for each in certificates(db, ingress):
        if hosts := [host for host in each.hosts if not host_keeper(db, ingress, host)] if each.hosts else ["*"]:
            servers.append(_server(each.position, hosts, Credential((GrantedSecret(key.namespace, each.secret),))))
    return tuple((ingress.meta, server) for server in servers)


@query
def ingress_servers(db: Database) -> tuple[tuple[Meta, Server], ...]:
    """The oldest Ingress's server for plain HTTP stands for those of all."""
    keys = ingresses_of(db, ProviderName.GATEWAY)
    return tuple(each for key in keys for each in _servers_of(db, key)[0 if key == keys[0] else 1 :])

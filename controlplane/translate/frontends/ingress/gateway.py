"""What Ingresses ask of the mesh's gateway: the listeners to open, and the rules for each host."""

from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import INGRESS_CLASS, SECRET, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress
from controlplane.config.meta import Meta, oldest_first
from controlplane.config.routing.listener import Credential, GatewayListener, GrantedSecret, ListenerHost, Traffic
from controlplane.config.routing.route_set import REFUSED_ANSWER, Destination, HttpRule, Match
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, BalancerRoute, Certificate, ProviderName
from controlplane.model.route import Respond
from controlplane.translate.frontends.ingress import paths
from controlplane.translate.frontends.ingress.paths import HostGroup
from controlplane.translate.tables import INGRESSES, SECRETS

# The one parent of all Ingresses, whatever their class.
PARENT = INGRESS_CLASS.key("", ProviderName.GATEWAY)
_NO_BACKEND = Respond(503, "the backend of this path does not exist\n")
_WITH_DEFAULT = Index(INGRESSES, lambda ingress: [(None, ingress)] if ingress.default_backend else [])


def hosts_of(ingress: Ingress) -> tuple[str, ...]:
    """The empty one is any other host, which a default backend is for too."""
    return tuple(dict.fromkeys((*ingress.hosts, ""))) if ingress.default_backend else ingress.hosts


@query
def is_for_gateway(db: Database, key: ObjectKey) -> bool:
    ingress = db.get(INGRESSES, key)
    return ingress is not None and paths.provider_of_class(db, ingress.class_name) is ProviderName.GATEWAY


@query
def fallback_of(db: Database, host: str) -> BalancerRoute | None:
    """The default backend of the oldest Ingress that has one and names the host."""
    group = HostGroup(ProviderName.GATEWAY, host)
    named = paths.members(db, group) if host else oldest_first(db.find(_WITH_DEFAULT, None))
    ours = (ingress for ingress in named if is_for_gateway(db, ingress.meta.key))
    return next(filter(None, (paths.default_route(db, ingress) for ingress in ours)), None)


def rule_of(route: BalancerRoute) -> HttpRule:
    match = Match("", route.path.escaped.as_request_match)
    rule = HttpRule(FieldRef(paths.ingress_of(route), route.field), "", (match,))
    if route.refusal or route.pool is None:
        return replace(rule, answer=REFUSED_ANSWER if route.refusal else _NO_BACKEND)
    backend = Destination(route.field, route.pool.host, port=route.pool.port, is_confined=True)
    return replace(rule, destinations=(backend,))


def host_rules(db: Database, host: str) -> list[HttpRule]:
    """The rules of all the Ingresses that name a host, in the order to try them."""
    routes = paths.joined_paths(db, HostGroup(ProviderName.GATEWAY, host)).routes
    fallback = None if routes and routes[-1].path == paths.EVERY_PATH else fallback_of(db, host)
    return [rule_of(route) for route in (*routes, fallback) if route]


def certificates(db: Database, ingress: Ingress) -> Iterator[Certificate]:
    """Those that can be used."""
    for tls in ingress.tls:
        secret = db.get(SECRETS, SECRET.key(ingress.meta.namespace, tls.secret))
        if secret and not isinstance(secret.key_pair, str):
            yield Certificate(tls.hosts, tls.secret, secret.key_pair, tls.position)


def host_owner(db: Database, ingress: Ingress, host: str) -> ObjectKey | None:
    """The older Ingress of another namespace whose clients a certificate for this host would be shown to."""
    oldest = next(iter(paths.members(db, HostGroup(ProviderName.GATEWAY, host))), None)
    is_owned = oldest and oldest.meta < ingress.meta and not oldest.admits(ingress.meta.namespace)
    return oldest.meta.key if oldest and is_owned else None


def _listener(meta: Meta, path: FieldPath, hosts: list[str], credential: Credential | None) -> GatewayListener:
    port, patterns = HTTPS_PORT if credential else HTTP_PORT, tuple(ListenerHost("*", host) for host in hosts)
    return GatewayListener(meta, path, PARENT, port, patterns, Traffic.HTTP, credential, shared_table="ingress")


@query
def _listeners_of(db: Database, key: ObjectKey) -> tuple[GatewayListener, ...]:
    """The first is for plain HTTP. A certificate that cannot be used has none, so a less specific one serves."""
    if (ingress := db.get(INGRESSES, key)) is None:
        return ()
    listeners = [_listener(ingress.meta, ("spec",), ["*"], None)]
    for tls in certificates(db, ingress):
        if hosts := [host for host in tls.hosts if not host_owner(db, ingress, host)] if tls.hosts else ["*"]:
            credential = Credential((GrantedSecret("ingress", key.namespace, tls.secret),))
            listeners.append(_listener(ingress.meta, ("spec", "tls", tls.position), hosts, credential))
    return tuple(listeners)


@query
def all_listeners(db: Database) -> tuple[GatewayListener, ...]:
    """The oldest Ingress's listener for plain HTTP stands for those of all."""
    keys = paths.ingresses_of(db, ProviderName.GATEWAY)
    return tuple(listener for key in keys for listener in _listeners_of(db, key)[0 if key == keys[0] else 1 :])

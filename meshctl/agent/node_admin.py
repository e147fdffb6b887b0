"""The admin API of a node's Envoy, whose loopback is that of every process on the node."""

from pathlib import Path
from typing import NamedTuple

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listener
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http

from controlplane import ports
from meshctl.agent import parts


class NodeAdmin(NamedTuple):
    """It is on a Unix socket. With a `token`, whoever sends that gets it on the usual port too."""

    socket: Path
    token: str = ""

    @property
    def address(self) -> core.Address:
        return core.Address(pipe=core.Pipe(path=str(self.socket), mode=0o600))


def admin_listener(token: str) -> listener.Listener:
    authorized = route.RouteMatch(prefix="/", headers=[parts.header_is("authorization", f"Bearer {token}")])
    routes = [
        route.Route(match=authorized, route=route.RouteAction(cluster=parts.ADMIN_CLUSTER)),
        route.Route(match=route.RouteMatch(prefix="/"), direct_response=route.DirectResponseAction(status=401)),
    ]
    host = route.VirtualHost(name="admin", domains=["*"], routes=routes)
    manager = http.HttpConnectionManager(
        stat_prefix="node-admin", route_config=route.RouteConfiguration(name="admin", virtual_hosts=[host])
    )
    return listener.Listener(
        name="node-admin",
        address=parts.address("127.0.0.1", ports.PROXY_ADMIN),
        filter_chains=[parts.http_chain(manager)],
        bypass_overload_manager=True,
        ignore_global_conn_limit=True,
    )

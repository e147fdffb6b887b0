"""A gateway's listeners for UDP."""

from envoy.config.core.v3 import base_pb2, socket_option_pb2
from envoy.config.listener.v3 import listener_pb2
from envoy.extensions.filters.udp.udp_proxy.v3 import route_pb2, udp_proxy_pb2

from controlplane.model.listener import UdpListener
from controlplane.model.names import is_ipv6
from controlplane.render.protobuf import address, encode, pack
from controlplane.xds.resources import LDS, Resource

# Linux's numbers for IP_MTU_DISCOVER and IPV6_MTU_DISCOVER, and for IP_PMTUDISC_WANT.
_MTU_DISCOVERY, _MTU_DISCOVERY_V6, _MAY_FRAGMENT = (0, 10), (41, 23), 1
_MAX_DATAGRAM_BYTES = 9000  # By default Envoy drops one of more than 1500, and a DNS answer may have more.


def _fragmenting(host: str) -> list[socket_option_pb2.SocketOption]:
    """Envoy forbids fragments for the sake of QUIC, and so could send no answer that is larger than a packet."""
    level, name = _MTU_DISCOVERY_V6 if is_ipv6(host) else _MTU_DISCOVERY
    return [socket_option_pb2.SocketOption(level=level, name=name, int_value=_MAY_FRAGMENT, state="STATE_BOUND")]


def udp_listener_resource(listener: UdpListener) -> Resource:
    first, *others = sockets = [address(host, listener.port) for host in listener.addresses]
    for socket in sockets:
        socket.socket_address.protocol = socket.socket_address.UDP
    message = listener_pb2.Listener(
        name=listener.name,
        address=first,
        socket_options=_fragmenting(listener.addresses[0]),
        traffic_direction=base_pb2.OUTBOUND,
    )
    for other in others:
        options = {"socket_options": _fragmenting(other.socket_address.address)}
        message.additional_addresses.add(address=other, socket_options=options)
    proxy = udp_proxy_pb2.UdpProxyConfig(stat_prefix=listener.name)
    proxy.matcher.on_no_match.action.name = "route"
    proxy.matcher.on_no_match.action.typed_config.CopyFrom(pack(route_pb2.Route(cluster=listener.cluster.name)))
    for config in (message.udp_listener_config.downstream_socket_config, proxy.upstream_socket_config):
        config.max_rx_datagram_size.value = _MAX_DATAGRAM_BYTES
    message.listener_filters.add(name="envoy.filters.udp_listener.udp_proxy", typed_config=pack(proxy))
    return Resource.of(LDS, listener.name, encode(message))

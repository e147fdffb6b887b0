"""A gateway's listeners for UDP."""

from envoy.config.core.v3 import base_pb2
from envoy.config.listener.v3 import listener_pb2
from envoy.extensions.filters.udp.udp_proxy.v3 import route_pb2, udp_proxy_pb2

from controlplane.model.listener import UdpListener
from controlplane.render.protobuf import address, encode, pack
from controlplane.xds.resources import LDS, Resource


def udp_listener_resource(listener: UdpListener) -> Resource:
    first, *others = sockets = [address(host, listener.port) for host in listener.addresses]
    for socket in sockets:
        socket.socket_address.protocol = socket.socket_address.UDP
    message = listener_pb2.Listener(
        name=listener.name,
        address=first,
        additional_addresses=[listener_pb2.AdditionalAddress(address=other) for other in others],
        traffic_direction=base_pb2.OUTBOUND,
    )
    proxy = udp_proxy_pb2.UdpProxyConfig(stat_prefix=listener.name)
    proxy.matcher.on_no_match.action.name = "route"
    proxy.matcher.on_no_match.action.typed_config.CopyFrom(pack(route_pb2.Route(cluster=listener.cluster.name)))
    # Envoy drops a datagram of more than 1500 bytes by default, and a DNS answer may have more.
    for config in (message.udp_listener_config.downstream_socket_config, proxy.upstream_socket_config):
        config.max_rx_datagram_size.value = 9000
    message.listener_filters.add(name="envoy.filters.udp_listener.udp_proxy", typed_config=pack(proxy))
    return Resource.of(LDS, listener.name, encode(message))

"""A cluster's endpoints (EDS). Each is encoded alone, and a cluster's are joined as bytes."""

import functools
from collections.abc import Iterable

from envoy.config.core.v3 import base_pb2, health_check_pb2
from envoy.config.endpoint.v3.endpoint_components_pb2 import LbEndpoint, LocalityLbEndpoints
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment

from controlplane.model.cluster import Endpoint, EndpointGroup, Locality
from controlplane.model.names import is_socket_path
from controlplane.render.protobuf import encode, uint32
from controlplane.render.tls import MUTUAL_TLS_MARK
from controlplane.xds.resources import EDS, Resource, field, field_header


@functools.lru_cache(maxsize=16)
def _after_address(has_mutual_tls: bool, weight: int) -> bytes:
    message = LbEndpoint(
        health_status=health_check_pb2.HEALTHY,
        metadata=MUTUAL_TLS_MARK if has_mutual_tls else None,
        load_balancing_weight=None if weight == 1 else uint32(weight),
    )
    return encode(message)


def endpoint_bytes(endpoint: Endpoint) -> bytes:
    """One of a group's `lb_endpoints`."""
    message = LbEndpoint()
    if is_socket_path(endpoint.address):
        message.endpoint.address.pipe.path = endpoint.address
    else:  # Set in place, which takes a third of the time of building a message and copying it.
        socket = message.endpoint.address.socket_address
        socket.address, socket.port_value = endpoint.address, endpoint.port
    content = encode(message) + _after_address(endpoint.has_mutual_tls, endpoint.weight)
    return field(LocalityLbEndpoints.LB_ENDPOINTS_FIELD_NUMBER, content)


@functools.lru_cache(maxsize=1024)
def _around_endpoints(locality: Locality, weight: int, priority: int) -> tuple[bytes, bytes]:
    place = base_pb2.Locality(region=locality.region, zone=locality.zone, sub_zone=locality.subzone)
    rank = LocalityLbEndpoints(load_balancing_weight=uint32(weight), priority=priority)
    return encode(LocalityLbEndpoints(locality=place)), encode(rank)


def _assignment(cluster: str, groups: Iterable[EndpointGroup[bytes]]) -> bytes:
    pieces = [field(ClusterLoadAssignment.CLUSTER_NAME_FIELD_NUMBER, cluster.encode())]
    for group in groups:
        before, after = _around_endpoints(group.locality, group.weight, group.priority)
        endpoints = b"".join(group.endpoints)
        size = len(before) + len(endpoints) + len(after)
        pieces += field_header(ClusterLoadAssignment.ENDPOINTS_FIELD_NUMBER, size), before, endpoints, after
    return b"".join(pieces)


def load_assignment(cluster: str, groups: Iterable[EndpointGroup[Endpoint]]) -> bytes:
    """For a cluster that holds its own endpoints."""
    return _assignment(
        cluster,
        (
            EndpointGroup(group.locality, tuple(map(endpoint_bytes, group.endpoints)), group.weight, group.priority)
            for group in groups
        ),
    )


def endpoints_resource(cluster: str, groups: Iterable[EndpointGroup[bytes]]) -> Resource:
    return Resource.of(EDS, cluster, _assignment(cluster, groups))

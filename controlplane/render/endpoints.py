"""Endpoints (EDS)."""

from collections.abc import Sequence

from envoy.config.core.v3 import base_pb2, health_check_pb2
from envoy.config.endpoint.v3 import endpoint_components_pb2, endpoint_pb2

from controlplane.model.endpoint import EndpointGroup
from controlplane.render.protobuf import address, encode, uint32
from controlplane.render.tls import MUTUAL_TLS_MARK
from controlplane.xds.resources import EDS, Resource


def load_assignment(cluster: str, groups: Sequence[EndpointGroup]) -> endpoint_pb2.ClusterLoadAssignment:
    assignment = endpoint_pb2.ClusterLoadAssignment(cluster_name=cluster)
    for group in groups:
        locality = group.locality
        added = assignment.endpoints.add(
            locality=base_pb2.Locality(region=locality.region, zone=locality.zone, sub_zone=locality.subzone),
            load_balancing_weight=uint32(group.weight),
            priority=group.priority,
        )
        for endpoint in group.endpoints:
            added.lb_endpoints.add(
                endpoint=endpoint_components_pb2.Endpoint(address=address(endpoint.address, endpoint.port)),
                metadata=MUTUAL_TLS_MARK if endpoint.has_mutual_tls else None,
                health_status=health_check_pb2.HEALTHY,
                load_balancing_weight=None if endpoint.weight == 1 else uint32(endpoint.weight),
            )
    return assignment


def endpoints_resource(cluster: str, groups: Sequence[EndpointGroup]) -> Resource:
    return Resource.of(EDS, cluster, encode(load_assignment(cluster, groups)))

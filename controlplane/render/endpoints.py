import itertools
from collections.abc import Sequence

from envoy.config.core.v3 import base_pb2, health_check_pb2
from envoy.config.endpoint.v3 import endpoint_components_pb2, endpoint_pb2

from controlplane.model.cluster import Endpoint
from controlplane.render.client_tls import MUTUAL_TLS_MARK
from controlplane.render.protobuf import address, encode
from controlplane.xds.resources import EDS, Resource


def endpoints_resource(cluster: str, endpoints: Sequence[Endpoint]) -> Resource:
    """The endpoints come sorted, so each locality's are together."""
    assignment = endpoint_pb2.ClusterLoadAssignment(cluster_name=cluster)
    for place, members in itertools.groupby(endpoints, lambda endpoint: endpoint.locality):
        locality = base_pb2.Locality(region=place.region, zone=place.zone, sub_zone=place.subzone)
        group = assignment.endpoints.add(locality=locality)
        for member in members:
            endpoint = endpoint_components_pb2.Endpoint(address=address(member.address, member.port))
            mark = MUTUAL_TLS_MARK if member.has_mutual_tls else None
            group.lb_endpoints.add(endpoint=endpoint, metadata=mark, health_status=health_check_pb2.HEALTHY)
        group.load_balancing_weight.value = len(group.lb_endpoints)
    return Resource.of(EDS, cluster, encode(assignment))

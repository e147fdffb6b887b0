"""How a cluster's connections are wrapped: in TLS, and behind a PROXY header."""

from envoy.config.cluster.v3 import cluster_pb2
from envoy.config.core.v3 import base_pb2
from envoy.extensions.transport_sockets.tls.v3 import common_pb2, tls_pb2

from controlplane.model.cluster import ClientTls
from controlplane.model.tls import ALPN_MESH_TCP, MESH_ROOTS, WORKLOAD_CERTIFICATE
from controlplane.render.tls import common_context, tls_socket

_San = common_pb2.SubjectAltNameMatcher
_MARK = {"tlsMode": "istio"}
MUTUAL_TLS_MARK = base_pb2.Metadata()
MUTUAL_TLS_MARK.filter_metadata["envoy.transport_socket_match"].update(_MARK)


def set_client_tls(cluster: cluster_pb2.Cluster, tls: ClientTls) -> None:
    peers = [_San(san_type=_San.URI, matcher={"exact": identity}) for identity in tls.servers]
    context = tls_pb2.UpstreamTlsContext(common_tls_context=common_context(WORKLOAD_CERTIFICATE, MESH_ROOTS, peers))
    context.common_tls_context.alpn_protocols.append(ALPN_MESH_TCP)
    context.common_tls_context.tls_params.tls_maximum_protocol_version = common_pb2.TlsParameters.TLSv1_3
    if tls.is_per_endpoint:
        cluster.transport_socket_matches.add(name="mutual-tls", transport_socket=tls_socket(context)).match.update(
            _MARK
        )
    else:
        cluster.transport_socket.CopyFrom(tls_socket(context))

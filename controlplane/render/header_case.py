"""Keeping the case of HTTP/1 header names. Both the listener and the cluster must ask for it."""

from envoy.config.cluster.v3 import cluster_pb2
from envoy.config.core.v3 import protocol_pb2
from envoy.extensions.http.header_formatters.preserve_case.v3 import preserve_case_pb2
from envoy.extensions.upstreams.http.v3 import http_protocol_options_pb2

from controlplane.render.protobuf import encode, pack
from controlplane.xds.resources import CDS, Resource

PRESERVE_CASE = protocol_pb2.Http1ProtocolOptions.HeaderKeyFormat(
    stateful_formatter={"name": "preserve_case", "typed_config": pack(preserve_case_pb2.PreserveCaseFormatterConfig())}
)


def preserving_case(resource: Resource) -> Resource:
    cluster = cluster_pb2.Cluster.FromString(resource.content(CDS))
    options = http_protocol_options_pb2.HttpProtocolOptions()
    packed = cluster.typed_extension_protocol_options[options.DESCRIPTOR.full_name]
    options.ParseFromString(packed.value)
    if options.explicit_http_config.HasField("http2_protocol_options"):
        return resource
    protocols = getattr(options, options.WhichOneof("upstream_protocol_options") or "explicit_http_config")
    protocols.http_protocol_options.header_key_format.CopyFrom(PRESERVE_CASE)
    packed.CopyFrom(pack(options))
    return Resource.of(CDS, resource.name, encode(cluster))

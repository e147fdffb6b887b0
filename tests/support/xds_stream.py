"""A bare delta xDS stream, for tests that need no Envoy."""

import queue

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

from controlplane.xds.resources import CDS

METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
NODE_ID = "sidecar~10.244.0.11~client.book~book.svc.cluster.local"


def request(kind=CDS, node_id=NODE_ID, metadata=None, **fields):
    node = {"id": node_id, "metadata": metadata}
    return DeltaDiscoveryRequest(type_url=kind.value, node=node, **fields).SerializeToString()


class XdsStream:
    def __init__(self, address, roots=None, token=None, compression=None):
        options = [("grpc.enable_http_proxy", 0)]
        if roots:
            options.append(("grpc.ssl_target_name_override", "meshctl.istio-system.svc"))
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(roots.encode()), options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        metadata = [("authorization", f"Bearer {token}")] if token else []
        self._requests = queue.SimpleQueue()
        call = self._channel.stream_stream(METHOD)
        self._call = call(iter(self._requests.get, None), timeout=120, metadata=metadata, compression=compression)
        self.send = self._requests.put

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self._channel.close()

    def receive(self):
        return DeltaDiscoveryResponse.FromString(next(self._call))


def served_services(control_plane):
    """The short names of the Services that a new sidecar is given clusters for."""
    with XdsStream(control_plane.xds) as stream:
        stream.send(request())
        names = [each.name for each in stream.receive().resources if each.name.startswith("outbound|")]
    return {name.rpartition("|")[2].partition(".")[0] for name in names}

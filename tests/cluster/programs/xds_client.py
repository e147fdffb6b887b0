"""Opens one xDS stream as standard input describes, and prints the status and the first answer's resources."""

import json
import sys
import threading

import grpc
from envoy.extensions.transport_sockets.tls.v3.secret_pb2 import Secret
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"
SECRETS = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"


def main(address, root, token, node, secrets):
    def requests():
        yield DeltaDiscoveryRequest(type_url=SECRETS, node=node, resource_names_subscribe=secrets).SerializeToString()
        done.wait()

    done = threading.Event()
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(root.encode())) as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        try:
            answer = next(channel.stream_stream(METHOD)(requests(), metadata=metadata, timeout=60))
        except grpc.RpcError as error:
            return {"status": error.code().name, "certificates": []}
        finally:
            done.set()
    served = [Secret.FromString(each.resource.value) for each in DeltaDiscoveryResponse.FromString(answer).resources]
    chains = [each.tls_certificate.certificate_chain for each in served if each.HasField("tls_certificate")]
    return {"status": "OK", "certificates": [each.inline_string or each.inline_bytes.decode() for each in chains]}


if __name__ == "__main__":
    print(json.dumps(main(**json.load(sys.stdin))))

"""Identities, and how connections are secured. Secrets are referred to by name."""

from typing import Literal

from controlplane.model.names import TRUST_DOMAIN
from controlplane.model.value import Value

WORKLOAD_CERTIFICATE = "default"
MESH_ROOTS = "ROOTCA"

# A sidecar offers one of these in its ClientHello. That tells the server's sidecar that the TLS is the mesh's and
# not the application's, and what is inside.
ALPN_MESH_TCP = "istio"
ALPN_MESH_HTTP = "istio-http/1.1"

TlsVersion = Literal["TLS_AUTO", "TLSV1_0", "TLSV1_1", "TLSV1_2", "TLSV1_3"]


def spiffe_id(namespace: str, service_account: str) -> str:
    return f"spiffe://{TRUST_DOMAIN}/ns/{namespace}/sa/{service_account}"


class ServerTls(Value, frozen=True):
    """With `client_roots`, clients must show a certificate, and it must have one of `client_names` if there are any."""

    certificate: str
    client_roots: str = ""
    client_names: tuple[str, ...] = ()
    min_version: TlsVersion = "TLS_AUTO"
    max_version: TlsVersion = "TLS_AUTO"
    client_uri_prefix: str = ""


# An operator's root may have signed much else besides this mesh.
MESH_SERVER_TLS = ServerTls(WORKLOAD_CERTIFICATE, MESH_ROOTS, client_uri_prefix=f"spiffe://{TRUST_DOMAIN}/")


class KeyPair(Value, frozen=True):
    chain: bytes
    key: bytes

    def __repr__(self) -> str:
        return "KeyPair(...)"  # So that no log line or traceback can hold a key.

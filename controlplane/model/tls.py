"""Identities, how connections are secured, and the secrets (SDS) that they refer to by name.

A path is a file on the proxy, which the control plane never reads.
"""

from typing import Literal

from controlplane.model.value import Value

WORKLOAD_CERTIFICATE = "default"
MESH_CA_BUNDLE = "ROOTCA"

# A sidecar offers one of these in its ClientHello. That tells the server's sidecar that the TLS is the mesh's and
# not the application's, and what is inside.
ALPN_MESH_TCP = "istio"
ALPN_MESH_HTTP = "istio-http/1.1"

TlsVersion = Literal["TLS_AUTO", "TLSV1_0", "TLSV1_1", "TLSV1_2", "TLSV1_3"]


def spiffe_id(trust_domain: str, namespace: str, service_account: str) -> str:
    return f"spiffe://{trust_domain}/ns/{namespace}/sa/{service_account}"


class ClientCheck(Value, frozen=True):
    """What a client's certificate needs: one of `names`, and one of the two kinds of pin, where there are any."""

    names: tuple[str, ...] = ()
    certificate_hashes: tuple[str, ...] = ()
    key_hashes: tuple[str, ...] = ()
    is_optional: bool = False
    accepts_untrusted: bool = False


class Handshake(Value, frozen=True):
    """TLS versions, ciphers and curves. What is empty is Envoy's default, which allows TLS 1.2 and 1.3."""

    min_version: TlsVersion = "TLS_AUTO"
    max_version: TlsVersion = "TLS_AUTO"
    ciphers: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()

    @property
    def versions(self) -> tuple[str, str]:
        return self.min_version.replace("TLS_AUTO", "TLSV1_2"), self.max_version.replace("TLS_AUTO", "TLSV1_3")

    def is_within(self, other: "Handshake") -> bool:
        """Whether `other` is sure to allow whatever this does. The ciphers of TLS 1.3 cannot be chosen."""
        (low, high), (other_low, other_high) = self.versions, other.versions
        has_ciphers = low == "TLSV1_3" or _is_among(self.ciphers, other.ciphers)
        return other_low <= low and high <= other_high and has_ciphers and _is_among(self.curves, other.curves)


def _is_among(these: tuple[str, ...], those: tuple[str, ...]) -> bool:
    return set(these) <= set(those) if these else not those


class ServerTls(Value, frozen=True, cache_hash=True):
    """How a filter chain terminates TLS. Only with a `client_ca_bundle` are clients asked for a certificate."""

    certificates: tuple[str, ...]
    client_ca_bundle: str = ""
    clients: ClientCheck = ClientCheck()
    handshake: Handshake = Handshake()
    client_trust_domains: tuple[str, ...] = ()


def mesh_server_tls(trust_domains: tuple[str, ...], handshake: Handshake) -> ServerTls:
    """The mesh's mutual TLS. It checks the trust domain, since an operator's root may have signed much else."""
    return ServerTls((WORKLOAD_CERTIFICATE,), MESH_CA_BUNDLE, handshake=handshake, client_trust_domains=trust_domains)


class KeyPair(Value, frozen=True):
    chain: bytes
    key: bytes

    def __repr__(self) -> str:
        return "KeyPair(...)"  # So that no log line or traceback can hold a key.


class KeyFiles(Value, frozen=True):
    chain: str
    key: str

    @property
    def name(self) -> str:
        return f"file-cert:{self.chain}~{self.key}"


class Roots(Value, frozen=True):
    """A CA bundle. Each part is PEM or a path. `revoked` is a certificate revocation list."""

    certificates: bytes | str
    revoked: bytes | str = b""

    @property
    def file_name(self) -> str:
        return f"file-root:{self.certificates!s}" + (f"~{self.revoked!s}" if self.revoked else "")


SecretContent = KeyPair | KeyFiles | Roots


def is_in_files(content: SecretContent) -> bool:
    return isinstance(content, KeyFiles) or (isinstance(content, Roots) and isinstance(content.certificates, str))


class SecretAccess(Value, frozen=True):
    """What Kubernetes says a service account may read in its own namespace. `failure` is why it will not say."""

    reads_all: bool = False
    verdicts: dict[str, bool] = {}
    failure: str = ""

    def covers(self, secret: str) -> bool:
        return self.reads_all or bool(self.failure) or secret in self.verdicts

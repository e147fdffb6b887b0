from enum import Enum, auto
from typing import NamedTuple

from controlplane.model.secret import KeyFiles, Roots
from controlplane.model.tls import ClientCheck, Handshake
from controlplane.model.value import Value


class SecretName(NamedTuple):
    """Without a namespace, it is in the proxy's. Roots are looked for under the name plus `ROOTS_SUFFIX` first."""

    namespace: str
    name: str


class Mesh(Value, frozen=True):
    """Stands for the proxy's own certificate, or for the mesh's roots."""


class GrantedSecret(Value, frozen=True):
    """A Secret that an Ingress of its namespace lends to the gateway."""

    namespace: str
    name: str


class Credential(Value, frozen=True):
    """How a server terminates TLS. Without `roots`, it asks no client for a certificate."""

    certificates: tuple[SecretName | GrantedSecret | KeyFiles | Mesh, ...]
    roots: SecretName | Roots | Mesh | None = None
    clients: ClientCheck = ClientCheck()
    handshake: Handshake = Handshake()

    @property
    def is_in_files(self) -> bool:
        return all(isinstance(source, KeyFiles | Roots | None) for source in (*self.certificates, self.roots))

    @property
    def is_of_ingress(self) -> bool:
        return isinstance(self.certificates[0], GrantedSecret)

    def meets(self, other: "Credential") -> bool:
        """Whether every client that this lets in has done all that `other` asks."""
        is_verified = other.roots is None or (self.roots, self.clients) == (other.roots, other.clients)
        return is_verified and self.handshake.is_within(other.handshake)


class ListenerHost(NamedTuple):
    """A host pattern, and the namespace (or `*`) whose VirtualServices may use it."""

    namespace: str
    pattern: str


class Traffic(Enum):
    """Which of a VirtualService's rules a server obeys: `http`, `tcp` or `tls`."""

    HTTP = auto()
    TCP = auto()
    PASSTHROUGH = auto()

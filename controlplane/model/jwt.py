"""Whose tokens a workload accepts, and where it looks for them."""

from typing import Literal

from controlplane.model.value import Nanoseconds, Value


class TokenLocation(Value, frozen=True):
    kind: Literal["header", "query", "cookie"]
    name: str
    prefix: str = ""


class KeyServer(Value, frozen=True):
    """A host that no outbound cluster reaches. With `roots` it is called over TLS."""

    host: str
    port: int
    roots: bytes = b""

    @property
    def cluster(self) -> str:
        return f"jwks|{self.port}|{'https' if self.roots else 'http'}|{self.host}"


class RemoteKeys(Value, frozen=True):
    """`via` is the name of an outbound cluster, or a server that needs a cluster of its own."""

    uri: str
    timeout: Nanoseconds
    via: str | KeyServer


class Issuer(Value, frozen=True):
    """`keys` is a key set as JSON, or where to fetch one. With None, no token is valid. No `name` is any issuer."""

    name: str
    locations: tuple[TokenLocation, ...]
    keys: str | RemoteKeys | None = None
    audiences: tuple[str, ...] = ()
    is_required: bool = False
    forwards_token: bool = False
    payload_header: str = ""
    claim_headers: tuple[tuple[str, str], ...] = ()  # A claim, and the header that it goes into.
    space_delimited_claims: tuple[str, ...] = ()

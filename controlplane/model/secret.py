"""What a proxy fetches by SDS, and which Secrets it may have.

A path is a file on the proxy, which the control plane never reads.
"""

from controlplane.model.tls import KeyPair
from controlplane.model.value import Value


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

"""The control plane's own certificate, kept current for gRPC and for HTTPS."""

import os
import ssl
from collections.abc import Sequence
from datetime import timedelta

import grpc

from controlplane.ca.trust import CaManager, RotatingCertificate

_LIFETIME = timedelta(hours=24)


class ServerCertificate:
    """The certificate that the xDS and webhook ports present."""

    def __init__(self, ca: CaManager, names: Sequence[str]) -> None:
        self.https = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._certificate = RotatingCertificate(ca, names, _LIFETIME, self._load)
        self._load()

    def close(self) -> None:
        self._certificate.close()

    def grpc_credentials(self) -> grpc.ServerCredentials:
        offered = self._for_grpc

        # gRPC calls this on a thread of its own, for every handshake.
        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal offered
            if offered is self._for_grpc:
                return None
            offered = self._for_grpc
            return offered

        return grpc.dynamic_ssl_server_credentials(offered, renewed)  # type: ignore[arg-type]

    def _load(self) -> None:
        pair = self._certificate.key_pair
        self._for_grpc = grpc.ssl_server_certificate_configuration([(pair.key, pair.chain)])
        # `ssl` reads only files. This one exists in memory alone.
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(pair.key + pair.chain)
            self.https.load_cert_chain(f"/proc/self/fd/{file.fileno()}")

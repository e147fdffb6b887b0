"""`meshMTLS` of the mesh's settings: the versions and ciphers that a server accepts for the mesh's mutual TLS."""

from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.server_tls import SUITES
from controlplane.config.schema.spec import NARROWS, Inert, Spec
from controlplane.model.tls import Handshake

# Every sidecar speaks it, and it has no ciphers to choose, so it is within whatever was meant.
ONLY_TLS_1_3 = "only TLS 1.3 is accepted"


class MeshTlsSpec(Spec, frozen=True):
    min_protocol_version: Annotated[Literal["TLS_AUTO", "TLSV1_2", "TLSV1_3"], NARROWS] = "TLS_AUTO"
    cipher_suites: Annotated[tuple[str, ...], NARROWS] = ()
    ecdh_curves: Inert = None


def mesh_handshake(spec: MeshTlsSpec, report: Report) -> Handshake:
    suites = tuple(dict.fromkeys(name for name in spec.cipher_suites if name in SUITES))
    for position, name in enumerate(spec.cipher_suites):
        if name not in SUITES:
            message = f"Envoy has no cipher suite {name!r:.80}; {'it is ignored' if suites else ONLY_TLS_1_3}"
            report.add(Code.NO_EFFECT, spec.at("cipherSuites", position), message, f"use any of {', '.join(SUITES)}")
    if spec.broken or (spec.cipher_suites and not suites):
        return Handshake("TLSV1_3")
    return Handshake(spec.min_protocol_version, ciphers=suites)

"""`defaultConfig.proxyHeaders` of the mesh's settings: the headers that proxies add to requests and responses."""

from typing import Annotated, Literal

from controlplane.config.schema.scalars import matching
from controlplane.config.schema.spec import Spec
from controlplane.model.proxy import CertificateDetails, CertificateHeader, ProxyHeaders

_ISTIO_SERVER = "istio-envoy"


class _OnByDefault(Spec, frozen=True):
    disabled: bool = False


class _OffByDefault(Spec, frozen=True):
    enabled: bool = False


class _Server(_OnByDefault, frozen=True):
    value: Annotated[str, matching(r"[ -~]{0,200}", "up to 200 printable characters")] = ""


class _CertificateDetails(Spec, frozen=True):
    subject: bool = True
    cert: bool = False
    chain: bool = False
    dns: bool = True
    uri: bool = True


class _MetadataExchange(Spec, frozen=True):
    """Stock Envoy sends these headers to nobody, which is within what either mode allows."""

    mode: Literal["UNDEFINED", "IN_MESH"] = "UNDEFINED"


class ProxyHeadersSpec(Spec, frozen=True):
    forwarded_client_cert: Literal["UNDEFINED", CertificateHeader] = "UNDEFINED"
    set_current_client_cert_details: _CertificateDetails = _CertificateDetails()
    request_id: _OnByDefault = _OnByDefault()
    server: _Server | None = None
    attempt_count: _OnByDefault = _OnByDefault()
    envoy_debug_headers: _OnByDefault = _OnByDefault()
    metadata_exchange_headers: _MetadataExchange = _MetadataExchange()
    preserve_http1_header_case: bool = False
    x_forwarded_host: _OffByDefault = _OffByDefault()
    x_forwarded_port: _OffByDefault = _OffByDefault()


def proxy_headers(spec: ProxyHeadersSpec) -> ProxyHeaders:
    server, details, header = spec.server, spec.set_current_client_cert_details, spec.forwarded_client_cert
    return ProxyHeaders(
        certificate_header="APPEND_FORWARD" if header == "UNDEFINED" else header,
        certificate_details=CertificateDetails(details.subject, details.cert, details.chain, details.dns, details.uri),
        request_id=not spec.request_id.disabled,
        server=server.value or _ISTIO_SERVER if server and not (server.disabled or server.broken) else "",
        attempt_count=not spec.attempt_count.disabled,
        debug=not spec.envoy_debug_headers.disabled,
        preserves_case=spec.preserve_http1_header_case,
        forwarded_host=spec.x_forwarded_host.enabled,
        forwarded_port=spec.x_forwarded_port.enabled,
    )

"""`proxyHeaders` of a ProxyConfig: the headers that proxies add to requests and responses."""

from typing import Annotated, Any, Literal

from controlplane.config.schema.scalars import matching
from controlplane.config.schema.spec import Spec
from controlplane.model.proxy import CertificateDetails, CertificateHeader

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
    set_current_client_cert_details: _CertificateDetails | None = None
    request_id: _OnByDefault | None = None
    server: _Server | None = None
    attempt_count: _OnByDefault | None = None
    envoy_debug_headers: _OnByDefault | None = None
    metadata_exchange_headers: _MetadataExchange = _MetadataExchange()
    preserve_http1_header_case: bool | None = None
    x_forwarded_host: _OffByDefault | None = None
    x_forwarded_port: _OffByDefault | None = None


def proxy_headers(spec: ProxyHeadersSpec) -> frozenset[tuple[str, Any]]:
    """The fields of `ProxyHeaders` that are set, with their values."""
    server, details, header = spec.server, spec.set_current_client_cert_details, spec.forwarded_client_cert
    found = {
        "certificate_header": None if header == "UNDEFINED" else header,
        "certificate_details": details
        and CertificateDetails(details.subject, details.cert, details.chain, details.dns, details.uri),
        "request_id": spec.request_id and not spec.request_id.disabled,
        "server": server and ("" if server.disabled or server.broken else server.value or _ISTIO_SERVER),
        "attempt_count": spec.attempt_count and not spec.attempt_count.disabled,
        "debug": spec.envoy_debug_headers and not spec.envoy_debug_headers.disabled,
        "preserves_case": spec.preserve_http1_header_case,
        "forwarded_host": spec.x_forwarded_host and spec.x_forwarded_host.enabled,
        "forwarded_port": spec.x_forwarded_port and spec.x_forwarded_port.enabled,
    }
    return frozenset(setting for setting in found.items() if setting[1] is not None)

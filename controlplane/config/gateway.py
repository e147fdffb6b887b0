"""Gateway."""

import ipaddress
from typing import Annotated, Any, NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.meta import Meta
from controlplane.config.scalars import DNS_LABEL, Port, host_pattern, ip_address
from controlplane.config.schema import NARROWS, REQUIRED, IfBroken, Invalid, Scalar, Spec, Unsupported, decode
from controlplane.model.value import Labels, Value


class ServerHost(NamedTuple):
    """A host pattern, and the namespace (or `*`) whose VirtualServices may use it."""

    namespace: str
    pattern: str


class Server(Value, frozen=True):
    position: int
    port: int
    bind: str
    hosts: tuple[ServerHost, ...]
    redirects_to_https: bool


class Gateway(Value, frozen=True):
    meta: Meta
    selector: Labels
    servers: tuple[Server, ...]


def _server_host(text: str) -> ServerHost:
    namespace, slash, pattern = text.rpartition("/")
    if slash and namespace not in ("*", ".", "~"):
        DNS_LABEL.convert(namespace)
    return ServerHost(namespace or "*", host_pattern(pattern))


def _bind(text: str) -> str:
    """An address, or nothing for all of them."""
    try:
        return "" if not text or ipaddress.ip_address(text).is_unspecified else ip_address(text)
    except ValueError:
        raise Invalid(f"{text!r:.80} is not an IP address") from None


_HTTP_PROTOCOLS = ("HTTP", "HTTP2", "GRPC", "GRPC-WEB")
_OTHER_PROTOCOLS = ("HTTPS", "TLS", "TCP", "MONGO", "MYSQL", "REDIS")


def _protocol(text: str) -> str:
    if text.upper() not in _HTTP_PROTOCOLS + _OTHER_PROTOCOLS:
        raise Invalid(f"{text!r:.80} is not a protocol", f"use one of {', '.join(_HTTP_PROTOCOLS)}")
    return text.upper()


class _PortSpec(Spec, frozen=True):
    number: Annotated[Port, REQUIRED] = 0
    protocol: Annotated[str, Scalar("string", _protocol), REQUIRED] = ""
    name: str = ""
    target_port: Unsupported = None


class _TlsSpec(Spec, frozen=True):
    https_redirect: bool = False
    mode: Unsupported = None
    credential_name: Unsupported = None
    credential_names: Unsupported = None
    server_certificate: Unsupported = None
    private_key: Unsupported = None
    tls_certificates: Unsupported = None
    ca_certificates: Unsupported = None
    ca_cert_credential_name: Unsupported = None
    ca_crl: Unsupported = None
    insecure_skip_verify: Unsupported = None
    subject_alt_names: Unsupported = None
    verify_certificate_hash: Unsupported = None
    verify_certificate_spki: Unsupported = None
    min_protocol_version: Unsupported = None
    max_protocol_version: Unsupported = None
    cipher_suites: Unsupported = None
    ecdh_curves: Unsupported = None


class _ServerSpec(Spec, frozen=True):
    port: Annotated[_PortSpec, REQUIRED] = _PortSpec()
    hosts: Annotated[
        tuple[Annotated[ServerHost, Scalar("string", _server_host)], ...], REQUIRED, IfBroken("the host is left out")
    ] = ()
    bind: Annotated[str, Scalar("string", _bind)] = ""
    tls: _TlsSpec = _TlsSpec()
    name: str = ""
    default_endpoint: Unsupported = None


class GatewaySpec(Spec, frozen=True):
    selector: Annotated[dict[str, str], IfBroken("the Gateway is left out"), NARROWS] = {}
    servers: Annotated[tuple[_ServerSpec, ...], REQUIRED, IfBroken("the server is left out")] = ()


def _server(position: int, spec: _ServerSpec, meta: Meta, report: Report) -> Server | None:
    if spec.broken - {"hosts"} or not spec.hosts:
        return None
    # A server that asks for TLS must never come up in plain text.
    if spec.port.protocol not in _HTTP_PROTOCOLS or spec.tls.mode not in (None, "PASSTHROUGH"):
        message = "meshctl supports only plain-text HTTP servers; the server is left out"
        report.add(Code.UNSUPPORTED_FIELD, spec.port.at("protocol"), message)
        return None
    hosts = tuple(host._replace(namespace=meta.namespace) if host.namespace == "." else host for host in spec.hosts)
    return Server(position, spec.port.number, spec.bind, hosts, spec.tls.https_redirect)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Gateway | None:
    spec = decode(GatewaySpec, raw.get("spec") or {}, ("spec",), report, "the Gateway is left out")
    servers = [_server(position, server, meta, report) for position, server in enumerate(spec.servers)]
    if "selector" in spec.broken:
        return None
    return Gateway(meta, frozenset(spec.selector.items()), tuple(filter(None, servers)))

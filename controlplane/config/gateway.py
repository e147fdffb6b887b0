"""Gateway."""

import ipaddress
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from controlplane.config.diagnostics import Code, Report
from controlplane.config.meta import Meta
from controlplane.config.scalars import DNS_LABEL, Port, host_pattern, ip_address, matching
from controlplane.config.schema import (
    NARROWS,
    REQUIRED,
    IfBroken,
    Invalid,
    NotSupported,
    Scalar,
    Spec,
    Unsupported,
    decode,
)
from controlplane.model.tls import TlsVersion
from controlplane.model.value import Labels, Value


class ServerHost(NamedTuple):
    """A host pattern, and the namespace (or `*`) whose VirtualServices may use it."""

    namespace: str
    pattern: str


class Credential(Value, frozen=True):
    """How a server terminates TLS."""

    secret: str
    is_mutual: bool
    client_names: tuple[str, ...]
    min_version: TlsVersion
    max_version: TlsVersion


class Server(Value, frozen=True):
    position: int
    port: int
    bind: str
    hosts: tuple[ServerHost, ...]
    redirects_to_https: bool
    credential: Credential | None


class Gateway(Value, frozen=True):
    meta: Meta
    selector: Labels
    servers: tuple[Server, ...]
    # The ports and hosts of servers that are left out, but that may have meant to verify their clients.
    withheld: tuple[tuple[int, str], ...]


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
        raise Invalid(f"{text!r:.80} is not a protocol", f"use one of {', '.join(_HTTP_PROTOCOLS)}, HTTPS")
    return text.upper()


class _PortSpec(Spec, frozen=True):
    number: Annotated[Port, REQUIRED] = 0
    protocol: Annotated[str, Scalar("string", _protocol), REQUIRED] = ""
    name: str = ""
    target_port: Unsupported = None


# Ignoring one of these would admit clients that the user meant to keep out, or serve the wrong certificate.
_Essential = Annotated[object, NotSupported("the server is left out")]


class _TlsSpec(Spec, frozen=True):
    https_redirect: bool = False
    mode: Literal["PASSTHROUGH", "SIMPLE", "MUTUAL", "OPTIONAL_MUTUAL", "AUTO_PASSTHROUGH", "ISTIO_MUTUAL"] = (
        "PASSTHROUGH"
    )
    credential_name: Annotated[str, matching(r"([a-z0-9][-a-z0-9.]{0,252})?", "a Secret's name")] = ""
    subject_alt_names: tuple[Annotated[str, matching(r"[!-~]{1,2048}", "a DNS name or a URI")], ...] = ()
    min_protocol_version: TlsVersion = "TLS_AUTO"
    max_protocol_version: TlsVersion = "TLS_AUTO"
    credential_names: _Essential = None
    server_certificate: _Essential = None
    private_key: _Essential = None
    tls_certificates: _Essential = None
    ca_certificates: _Essential = None
    ca_cert_credential_name: _Essential = None
    ca_crl: _Essential = None
    insecure_skip_verify: _Essential = None
    verify_certificate_hash: _Essential = None
    verify_certificate_spki: _Essential = None
    cipher_suites: _Essential = None
    ecdh_curves: _Essential = None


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


def _credential(server: _ServerSpec, report: Report) -> Credential | None:
    spec = server.tls
    if spec.mode not in ("SIMPLE", "MUTUAL"):
        message = "meshctl supports only the modes SIMPLE and MUTUAL; the server is left out"
        report.add(Code.UNSUPPORTED_FIELD, server.at("tls", "mode"), message)
    elif spec.ignored or not spec.credential_name:
        message = "TLS needs a credentialName, and no field that meshctl does not act on; the server is left out"
        report.add(Code.INVALID_FIELD, spec.where, message)
    else:
        is_mutual = spec.mode == "MUTUAL"
        if spec.subject_alt_names and not is_mutual:
            report.add(Code.NO_EFFECT, spec.at("subjectAltNames"), "clients are verified only in the mode MUTUAL")
        names = spec.subject_alt_names if is_mutual else ()
        return Credential(spec.credential_name, is_mutual, names, spec.min_protocol_version, spec.max_protocol_version)
    return None


def _tls_hosts(spec: _ServerSpec, report: Report) -> Iterator[ServerHost]:
    for host in spec.hosts:
        if host.pattern.startswith("*") and host.pattern[:2] not in ("*", "*."):
            message = f"TLS cannot match the partial wildcard {host.pattern}; the host is left out"
            report.add(Code.INVALID_FIELD, spec.at("hosts"), message)
        else:
            yield host


def _server(position: int, spec: _ServerSpec, meta: Meta, report: Report) -> Server | None:
    if spec.broken - {"hosts"} or not spec.hosts:
        return None
    credential, listed = None, spec.hosts
    if spec.port.protocol == "HTTPS":
        credential, listed = _credential(spec, report), tuple(_tls_hosts(spec, report))
        if credential is None or not listed:
            return None
    elif spec.port.protocol not in _HTTP_PROTOCOLS:
        message = "meshctl supports only HTTP and HTTPS servers; the server is left out"
        report.add(Code.UNSUPPORTED_FIELD, spec.port.at("protocol"), message)
        return None
    elif spec.tls.mode != "PASSTHROUGH" or spec.tls.credential_name or spec.tls.ignored:
        # A server that asks for TLS must never come up in plain text.
        message = f"a {spec.port.protocol} server has no TLS; the server is left out"
        report.add(Code.INVALID_FIELD, spec.tls.where, message, "use the protocol HTTPS")
        return None
    hosts = tuple(host._replace(namespace=meta.namespace) if host.namespace == "." else host for host in listed)
    return Server(position, spec.port.number, spec.bind, hosts, spec.tls.https_redirect, credential)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Gateway | None:
    spec = decode(GatewaySpec, raw.get("spec") or {}, ("spec",), report, "the Gateway is left out")
    servers = [_server(position, server, meta, report) for position, server in enumerate(spec.servers)]
    if "selector" in spec.broken:
        return None
    withheld = tuple(
        (written.port.number, host.pattern)
        for written, server in zip(spec.servers, servers, strict=True)
        if server is None and written.tls.mode != "SIMPLE"
        for host in written.hosts
    )
    return Gateway(meta, frozenset(spec.selector.items()), tuple(filter(None, servers)), withheld)

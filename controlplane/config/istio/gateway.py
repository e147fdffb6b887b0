"""Gateway: the ports, hosts and TLS of a gateway's servers."""

import ipaddress
import re
from typing import Annotated, Any

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio import server_tls
from controlplane.config.istio.server_tls import CERTIFICATE_FIELDS, TERMINATION_FIELDS, ServerTlsSpec, report_idle
from controlplane.config.meta import Meta
from controlplane.config.routing.listener import Credential, GatewayListener, ListenerHost, Traffic
from controlplane.config.schema.scalars import DNS_LABEL, between, host_pattern, ip_address
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Invalid, Scalar, Spec, decode
from controlplane.model.names import is_valid_sni
from controlplane.model.value import Labels, Value

_LEFT_OUT = "the server is left out"
_UNIX = "unix://"
_HTTP_PROTOCOLS = ("HTTP", "HTTP2", "GRPC", "GRPC-WEB", "HTTP_PROXY")
_TLS_PROTOCOLS = ("HTTPS", "TLS")
_TCP_PROTOCOLS = ("TCP", "MONGO", "MYSQL", "REDIS")


class Server(GatewayListener, frozen=True, cache_hash=True):
    """One of a Gateway's `servers`. `credential_field` is the field of its `tls` that names the certificate."""

    credential_field: str = ""


class Gateway(Value, frozen=True):
    meta: Meta
    selector: Labels
    servers: tuple[Server, ...]
    withheld: tuple[GatewayListener, ...]


def _server_host(text: str) -> ListenerHost:
    namespace, slash, pattern = text.rpartition("/")
    if slash and namespace not in ("*", ".", "~"):
        DNS_LABEL.convert(namespace)
    return ListenerHost(namespace or "*", host_pattern(pattern))


def _bind(text: str) -> str:
    if re.fullmatch(rf"{_UNIX}[@/][!-~]{{1,100}}", text):
        return text.removeprefix(_UNIX)
    try:
        return "" if not text or ipaddress.ip_address(text).is_unspecified else ip_address(text)
    except ValueError:
        raise Invalid(
            f"{text!r:.80} is neither an IP address nor {_UNIX}@NAME", "leave it out to bind every address"
        ) from None


def _protocol(text: str) -> str:
    if text.upper() not in (*_HTTP_PROTOCOLS, *_TLS_PROTOCOLS, *_TCP_PROTOCOLS, "UDP"):
        raise Invalid(f"{text!r:.80} is not a protocol", "use one of HTTP, HTTP2, GRPC, GRPC-WEB, HTTPS, TLS, TCP")
    return text.upper()


class _ServerPortSpec(Spec, frozen=True):
    number: Annotated[int, between(0, 65535), REQUIRED] = 0
    protocol: Annotated[str, Scalar("string", _protocol), REQUIRED] = ""
    name: str = ""
    target_port: int = 0


class _ServerSpec(Spec, frozen=True):
    port: Annotated[_ServerPortSpec, REQUIRED] = _ServerPortSpec()
    hosts: Annotated[
        tuple[Annotated[ListenerHost, Scalar("string", _server_host)], ...], REQUIRED, IfBroken("the host is left out")
    ] = ()
    bind: Annotated[str, Scalar("string", _bind), NARROWS] = ""
    tls: Annotated[ServerTlsSpec | None, NARROWS] = None
    name: str = ""
    default_endpoint: str = ""


class GatewaySpec(Spec, frozen=True):
    selector: Annotated[dict[str, str], IfBroken("the Gateway is left out"), NARROWS] = {}
    servers: Annotated[tuple[_ServerSpec, ...], REQUIRED, IfBroken(_LEFT_OUT)] = ()


def _has_socket(spec: _ServerSpec, report: Report) -> bool:
    if spec.port.protocol == "UDP":
        report.add(
            Code.NO_EFFECT,
            spec.port.at("protocol"),
            f"gateways carry no UDP; {_LEFT_OUT}",
            "expose the port with a Service of its own",
        )
    elif spec.bind.startswith("/"):
        # Envoy deletes whatever is at the path, and refuses the listener if the directory is not there.
        message = f"meshctl binds no socket in the gateway's file system; {_LEFT_OUT}"
        report.add(Code.UNSUPPORTED_FIELD, spec.at("bind"), message, f"use an abstract one: {_UNIX}@NAME")
    elif spec.bind.startswith("@") == bool(spec.port.number):
        message = f"the number is 0 for a Unix socket, and otherwise between 1 and 65535; {_LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.port.at("number"), message, "change either the number or bind")
    else:
        return True
    return False


def _plain_traffic(spec: _ServerSpec, report: Report) -> Traffic | None:
    """The traffic of a server with a plaintext protocol. One that asks for TLS must never come up in plain text."""
    is_http, tls = spec.port.protocol in _HTTP_PROTOCOLS, spec.tls
    has_certificate = tls and any(tls.written(*CERTIFICATE_FIELDS)) and not tls.https_redirect
    if tls and (not is_http or tls.mode != "PASSTHROUGH" or tls.ignored or has_certificate):
        message = f"a {spec.port.protocol} server has no TLS; {_LEFT_OUT}"
        report.add(Code.INVALID_FIELD, tls.where, message, f"use the protocol {'HTTPS' if is_http else 'TLS'}")
        return None
    if tls:
        report_idle(
            tls, TERMINATION_FIELDS, f"a {spec.port.protocol} server has no TLS", report, "use the protocol HTTPS"
        )
    return Traffic.HTTP if is_http else Traffic.TCP


def _secure_traffic(spec: _ServerSpec, report: Report) -> tuple[Traffic | None, Credential | None]:
    tls = spec.tls
    if tls is None:
        message = f"a {spec.port.protocol} server needs TLS settings; {_LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.at("tls"), message, "set tls.mode to SIMPLE or PASSTHROUGH")
        return None, None
    report_idle(tls, ("httpsRedirect",), "only a server without TLS redirects", report, "move it to the HTTP server")
    if tls.mode == "AUTO_PASSTHROUGH":
        message = f"this mode joins clusters, which meshctl does not do; {_LEFT_OUT}"
        hint = "use PASSTHROUGH, with a VirtualService's tls rules"
        report.add(Code.UNSUPPORTED_FIELD, tls.at("mode"), message, hint)
        return None, None
    if tls.mode == "PASSTHROUGH" and not tls.ignored:
        reason = "the mode PASSTHROUGH, which is the default, leaves TLS alone"
        report_idle(tls, TERMINATION_FIELDS, reason, report, "set the mode SIMPLE")
        return Traffic.PASSTHROUGH, None
    if found := server_tls.credential(tls, report, _LEFT_OUT):
        return Traffic.HTTP if spec.port.protocol == "HTTPS" else Traffic.TCP, found
    return None, None


def _server(spec: _ServerSpec, meta: Meta, report: Report) -> Server | None:
    if spec.port.target_port:
        message = "the gateway's Service says which port is bound"
        report.add(Code.NO_EFFECT, spec.port.at("targetPort"), message, "set targetPort in that Service instead")
    if spec.default_endpoint:
        message = "a gateway forwards only by a VirtualService's rules"
        report.add(Code.NO_EFFECT, spec.at("defaultEndpoint"), message, "write a rule with no match for this Gateway")
    if spec.broken - {"hosts"} or not _has_socket(spec, report):
        return None
    has_tls = spec.port.protocol in _TLS_PROTOCOLS
    traffic, secured_by = _secure_traffic(spec, report) if has_tls else (_plain_traffic(spec, report), None)
    hosts = []
    for host in spec.hosts:
        # A passthrough server's hosts only admit VirtualServices, whose sniHosts are what TLS matches.
        if secured_by and not is_valid_sni(host.pattern):
            message = f"TLS cannot match the partial wildcard {host.pattern}; the host is left out"
            report.add(Code.INVALID_FIELD, spec.at("hosts"), message, "a star stands for whole labels: *.example.com")
        else:
            hosts.append(host._replace(namespace=meta.namespace) if host.namespace == "." else host)
    if traffic is None or not hosts:
        return None
    return Server(
        meta=meta,
        path=spec.where,
        parent=meta.key,
        port=spec.port.number,
        hosts=tuple(hosts),
        traffic=traffic,
        credential=secured_by,
        bind=spec.bind,
        redirects_to_https=bool(spec.tls and spec.tls.https_redirect and not has_tls),
        name=spec.name,
        is_grpc_web=spec.port.protocol == "GRPC-WEB",
        credential_field=next(spec.tls.written(*CERTIFICATE_FIELDS), "") if spec.tls else "",
    )


def _withheld(spec: _ServerSpec, server: Server | None, meta: Meta) -> GatewayListener | None:
    """For the hosts that are left out, if the server may have meant to verify its clients."""
    tls = spec.tls or ServerTlsSpec()
    may_verify = tls.mode.endswith("MUTUAL") or "mode" in tls.broken or (tls.ignored and tls.mode != "SIMPLE")
    if not (may_verify or (spec.tls is None and (spec.port.protocol in _TLS_PROTOCOLS or "tls" in spec.broken))):
        return None
    served = {host.pattern for host in server.hosts} if server else set()
    hosts = tuple(host for host in spec.hosts if host.pattern not in served)
    return GatewayListener(meta, spec.where, meta.key, spec.port.number, hosts, Traffic.WITHHELD) if hosts else None


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Gateway | None:
    spec = decode(GatewaySpec, raw.get("spec") or {}, ("spec",), report, "the Gateway is left out")
    servers = [_server(server, meta, report) for server in spec.servers]
    if "selector" in spec.broken:
        return None
    withheld = tuple(filter(None, (_withheld(*pair, meta) for pair in zip(spec.servers, servers, strict=True))))
    return Gateway(meta, frozenset(spec.selector.items()), tuple(filter(None, servers)), withheld)

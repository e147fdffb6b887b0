"""Sidecar: the hosts that a workload's proxy imports, and which of its ports it serves."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.destination import OutboundPolicy, OutboundPolicySpec, outbound_policy
from controlplane.config.istio.destination_rule import ConnectionPoolSpec, connection_pool
from controlplane.config.istio.server_tls import ServerTlsSpec, credential, report_idle
from controlplane.config.istio.service_entry import PortName
from controlplane.config.kubernetes.service import PROTOCOLS, Protocol, ProtocolName
from controlplane.config.meta import Meta, WorkloadSelector
from controlplane.config.routing.listener import Credential
from controlplane.config.schema.scalars import DNS_LABEL, Port, between, bind_address, host_pattern, socket_path
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Inert, Invalid, Scalar, Spec, decode
from controlplane.model.cluster import ConnectionPool
from controlplane.model.names import host_covers, hosts_overlap, is_socket_path
from controlplane.model.value import Labels, Value
from controlplane.ports import FIRST_UNPRIVILEGED, PROXY_OWN

_LEFT_OUT = "the listener is left out"
_MESH_ONLY = "only the mesh's own mutual TLS is accepted"
_LOCAL = {"": "", "0.0.0.0": "", "[::]": "", "127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "[::1]": "::1"}
_INSIDE_TLS = {"https": "http", "tls": "tcp", "": "tcp"}


class _ImportEntry(NamedTuple):
    """One of an egress listener's `hosts`. The namespace is `*` for any, and `.` for the proxy's own."""

    is_excluded: bool
    namespace: str
    pattern: str


def _entry(text: str) -> _ImportEntry:
    written, slash, pattern = text.partition("/")
    if not (slash and written):
        raise Invalid(f"{text!r:.80} is not NAMESPACE/HOST", "write ./* for the proxy's namespace, or */HOST for any")
    namespace = written.removeprefix("~") or "*"
    if namespace not in ("*", "."):
        DNS_LABEL.convert(namespace)
    return _ImportEntry(written.startswith("~"), namespace, host_pattern(pattern))


ImportedHost = Annotated[_ImportEntry, Scalar("string", _entry)]
_ALL = _ImportEntry(False, "*", "*")


class Imports(Value, frozen=True):
    entries: frozenset[_ImportEntry] = frozenset({_ALL})

    @classmethod
    def of(cls, entries: Iterable[_ImportEntry]) -> "Imports":
        """These entries, with one spelling for everything, so that all who import it share their config."""
        found = frozenset(entries)
        return cls() if _ALL in found and not any(entry.is_excluded for entry in found) else cls(found)

    def seen_from(self, namespace: str) -> "Imports":
        return self.of(
            entry._replace(namespace=namespace) if entry.namespace == "." else entry for entry in self.entries
        )

    def by_namespace(self, namespaces_of: Callable[[str], Iterable[str]]) -> list[tuple[str, "Imports"]]:
        """The part that concerns each namespace, equal for all that import the same from there.

        `namespaces_of` says which namespaces have anything for a pattern.
        """
        if self == EVERYTHING:
            return [(namespace, self) for namespace in sorted(namespaces_of("*"))]
        found: dict[str, list[_ImportEntry]] = {}
        for entry in self.entries:
            if not entry.is_excluded:
                for namespace in namespaces_of(entry.pattern) if entry.namespace == "*" else (entry.namespace,):
                    found.setdefault(namespace, []).append(entry)
        excluded = [entry for entry in self.entries if entry.is_excluded]
        for namespace, entries in found.items():
            entries.extend(entry for entry in excluded if entry.namespace in ("*", namespace))
        return [(name, self.of(entry._replace(namespace="*") for entry in found[name])) for name in sorted(found)]

    @property
    def exact_hosts(self) -> list[str] | None:
        """All that can be imported, unless there is a wildcard."""
        patterns = [entry.pattern for entry in self.entries if not entry.is_excluded]
        return None if any(pattern.startswith("*") for pattern in patterns) else patterns

    def has_service(self, namespace: str, host: str) -> bool:
        covering = {entry.is_excluded for entry in self._of(namespace) if host_covers(entry.pattern, host)}
        return covering == {False}

    def has_rules(self, namespace: str, hosts: Iterable[str]) -> bool:
        """Whether a VirtualService is imported: it is, whole, if any part of one of its hosts is."""
        entries = self._of(namespace)
        return any(
            any(hosts_overlap(entry.pattern, host) for entry in entries if not entry.is_excluded)
            and not any(host_covers(entry.pattern, host) for entry in entries if entry.is_excluded)
            for host in hosts
        )

    def _of(self, namespace: str) -> list[_ImportEntry]:
        return [entry for entry in self.entries if entry.namespace in ("*", namespace)]


EVERYTHING = Imports()


class EgressListener(Value, frozen=True):
    """One of a Sidecar's `egress` listeners.

    With no `port`, it is for every port that has no listener of its own. With no `protocol`, Services decide. One that
    `is_proxy` takes HTTP requests for any port. One that `has_socket` is connected to, not captured.
    """

    imports: Imports
    port: int = 0
    protocol: Protocol | None = None
    bind: str = ""
    has_socket: bool = False
    is_proxy: bool = False

    @property
    def is_for_every_port(self) -> bool:
        return not (self.port or self.is_proxy)


class IngressListener(Value, frozen=True):
    """One of a Sidecar's `ingress` listeners.

    `target` is the application's address and port. An empty address is the pod's, and None what the client chose. One
    that `has_tls` takes nothing from outside the mesh but TLS, and that only if it has a `credential`.
    """

    position: int
    port: int
    name: str
    protocol: Protocol
    target: tuple[str, int] | None
    pool: ConnectionPool | None
    bind: str
    has_socket: bool
    has_tls: bool
    credential: Credential | None


WrittenHost = tuple[FieldPath, ImportedHost]


class Sidecar(Value, frozen=True):
    """A Sidecar object. A part that is not written is None."""

    meta: Meta
    selector: Labels
    egress: tuple[EgressListener, ...] | None
    hosts: tuple[WrittenHost, ...]
    ingress: tuple[IngressListener, ...]
    inbound_pool: ConnectionPool | None
    outbound_policy: OutboundPolicy | None


def _default_endpoint(text: str) -> tuple[str, int] | None:
    if not text or text.startswith("unix://"):
        return (socket_path(text), 0) if text else None
    host, _, port = text.rpartition(":")
    if host not in _LOCAL or not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
        hint = "write 127.0.0.1:PORT, 0.0.0.0:PORT, [::1]:PORT, [::]:PORT or unix://PATH"
        raise Invalid(f"{text!r:.80} is not an address and a port of this pod", hint)
    if int(port) in PROXY_OWN:
        raise Invalid(f"port {port} is the proxy's own", "move the application to another port")
    return _LOCAL[host], int(port)


class _EgressPortSpec(Spec, frozen=True):
    number: Annotated[int, between(0, 65535)] = 0
    protocol: ProtocolName = ""
    name: str = ""
    target_port: Inert = None


class _IngressPortSpec(_EgressPortSpec, frozen=True):
    number: Annotated[Port, REQUIRED] = 0
    name: PortName = ""


class _ListenerSpec(Spec, frozen=True):
    bind: Annotated[str | None, Scalar("string", lambda text: bind_address(text) if text else None)] = None
    capture_mode: Literal["DEFAULT", "IPTABLES", "NONE"] = "DEFAULT"


class _EgressListenerSpec(_ListenerSpec, frozen=True):
    hosts: Annotated[tuple[ImportedHost, ...], REQUIRED, IfBroken("the host is left out")] = ()
    port: Annotated[_EgressPortSpec, NARROWS] = _EgressPortSpec()


class _IngressListenerSpec(_ListenerSpec, frozen=True):
    port: Annotated[_IngressPortSpec, REQUIRED] = _IngressPortSpec()
    default_endpoint: Annotated[tuple[str, int] | None, Scalar("string", _default_endpoint)] = None
    connection_pool: Annotated[ConnectionPoolSpec | None, IfBroken("the default applies")] = None
    tls: Annotated[ServerTlsSpec | None, IfBroken(_MESH_ONLY), NARROWS] = None


class SidecarSpec(Spec, frozen=True):
    workload_selector: Annotated[WorkloadSelector, IfBroken("the Sidecar is left out"), NARROWS] = WorkloadSelector()
    egress: Annotated[tuple[_EgressListenerSpec, ...], IfBroken(_LEFT_OUT)] = ()
    ingress: Annotated[tuple[_IngressListenerSpec, ...], IfBroken(_LEFT_OUT)] = ()
    inbound_connection_pool: ConnectionPoolSpec | None = None
    outbound_traffic_policy: OutboundPolicySpec | None = None


def _unusable(message: str, hint: str) -> Invalid:
    """What Istio's webhook accepts, and so must ours, though no proxy could serve it."""
    return Invalid(message, hint, code=Code.UNUSABLE_VALUE)


def _port_problem(spec: _EgressListenerSpec | _IngressListenerSpec) -> Invalid | None:
    number = spec.port.number
    if spec.port.protocol == "udp":
        return _unusable("only TCP passes through the mesh", "remove the listener; UDP needs none")
    if number in PROXY_OWN:
        return _unusable(f"port {number} is the proxy's own", "use another port")
    if spec.capture_mode == "NONE" and 0 < number < FIRST_UNPRIVILEGED and not is_socket_path(spec.bind or ""):
        message = f"the proxy is not privileged, and cannot listen on port {number}"
        return _unusable(message, f"use a port from {FIRST_UNPRIVILEGED} up")
    return None


def _egress(specs: tuple[_EgressListenerSpec, ...], report: Report) -> Iterator[EgressListener]:
    taken: set[int | str] = set()
    for spec in specs:
        if spec.broken - {"hosts"}:
            continue
        bind = spec.bind or ("127.0.0.1" if spec.bind is None and spec.capture_mode == "NONE" else "")
        port, is_path, protocol = spec.port.number, is_socket_path(bind), PROTOCOLS.get(spec.port.protocol)
        places: set[int | str] = {bind, *([port] if port else [])} if is_path else {port}
        is_proxy = spec.port.protocol == "http_proxy" or (is_path and not port)
        problem = _port_problem(spec)
        if places & taken:
            problem = Invalid("an earlier listener is for the same port or socket", "list the hosts of both in one")
        elif is_path and not port and not (protocol and protocol.is_http):
            problem = _unusable("a Unix socket that is not for HTTP leads to one port", "set port.number")
        elif not (port or is_path) and protocol:
            problem = Invalid("a protocol needs a port number", "set port.number, or remove the protocol")
        if problem:
            report.add(problem.code, spec.at("port"), f"{problem}; {_LEFT_OUT}", problem.hint)
            continue
        taken |= places
        has_socket = spec.capture_mode == "NONE" or is_path
        yield EgressListener(Imports.of(spec.hosts), port, None if is_proxy else protocol, bind, has_socket, is_proxy)


def _credential(spec: ServerTlsSpec, report: Report) -> Credential | None:
    report_idle(spec, ("httpsRedirect",), "this is for gateways", report)
    if spec.mode not in ("SIMPLE", "MUTUAL", "OPTIONAL_MUTUAL") and not spec.broken:
        message = f"a sidecar's mode is SIMPLE or MUTUAL; {_MESH_ONLY}"
        report.add(Code.INVALID_FIELD, spec.at("mode"), message, "use one of those, or remove tls")
        return None
    return credential(spec, report, _MESH_ONLY)


def _inbound_pool(spec: ConnectionPoolSpec | None, report: Report) -> ConnectionPool | None:
    if spec and spec.http.h2_upgrade_policy == "UPGRADE":
        message = "as in Istio, requests to the application are not upgraded"
        report.add(Code.NO_EFFECT, spec.http.at("h2UpgradePolicy"), message, "give the port the protocol HTTP2")
    return connection_pool(spec) if spec else None


def _ingress(specs: tuple[_IngressListenerSpec, ...], report: Report) -> Iterator[IngressListener]:
    taken = set()
    for position, spec in enumerate(specs):
        if spec.broken - {"connection_pool", "tls"}:
            continue
        port, bind, has_socket = spec.port, spec.bind or "", spec.capture_mode == "NONE"
        problem = _port_problem(spec)
        if port.number in taken:
            problem = Invalid("an earlier listener is for the same port", "remove one of them")
        elif is_socket_path(bind):
            problem = Invalid("other pods cannot reach a Unix socket", "put the socket in defaultEndpoint")
        elif has_socket and (not spec.default_endpoint or spec.default_endpoint == (bind, port.number)):
            message = "with captureMode NONE, a defaultEndpoint other than the listener itself is required"
            problem = Invalid(message, "set it to where the application listens, such as 127.0.0.1:8080")
        if problem:
            report.add(problem.code, spec.where, f"{problem}; {_LEFT_OUT}", problem.hint)
            continue
        if bind and not has_socket:
            message = "connections are captured on every address of the pod"
            report.add(Code.NO_EFFECT, spec.at("bind"), message, "remove bind, or set captureMode to NONE")
        taken.add(port.number)
        pool = _inbound_pool(spec.connection_pool, report)
        has_tls = spec.tls is not None or "tls" in spec.broken
        inside = _INSIDE_TLS.get(port.protocol, port.protocol) if has_tls else port.protocol
        protocol, tls = PROTOCOLS.get(inside, Protocol.DETECTED), _credential(spec.tls, report) if spec.tls else None
        yield IngressListener(
            position, port.number, port.name, protocol, spec.default_endpoint, pool, bind, has_socket, has_tls, tls
        )


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Sidecar | None:
    spec = decode(SidecarSpec, raw.get("spec") or {}, ("spec",), report)
    if "workload_selector" in spec.broken:
        return None
    policy = spec.outbound_traffic_policy
    return Sidecar(
        meta=meta,
        selector=frozenset(spec.workload_selector.labels.items()),
        egress=tuple(_egress(spec.egress, report)) if spec.egress else None,
        hosts=tuple((listener.at("hosts"), host) for listener in spec.egress for host in listener.hosts),
        ingress=tuple(_ingress(spec.ingress, report)),
        inbound_pool=_inbound_pool(spec.inbound_connection_pool, report),
        outbound_policy=outbound_policy(policy, meta, report) if policy else None,
    )

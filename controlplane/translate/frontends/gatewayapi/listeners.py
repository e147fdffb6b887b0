"""The listeners of a Gateway and of its ListenerSets: which of them are opened, and what is wrong with the rest.

A Gateway's own come first, and then those of the oldest ListenerSet. Listeners of one object that conflict all lose.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.gatewayapi.gateway import Gateway, ListenerSet
from controlplane.config.gatewayapi.listener import KINDS_BY_PROTOCOL, LEFT_OUT, Listener
from controlplane.config.gatewayapi.references import Fault
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import oldest_first
from controlplane.config.routing.listener import AllowedRoutes, GatewayListener, ListenerHost, Traffic
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.frontends.gatewayapi.certificates import ListenerTls, listener_tls
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, our_gateway
from controlplane.translate.registry.namespaces import selects_namespace
from controlplane.translate.tables import LISTENER_SETS

HOSTNAME_CONFLICT, PROTOCOL_CONFLICT = "HostnameConflict", "ProtocolConflict"
_BY_GATEWAY = Index(LISTENER_SETS, lambda listener_set: [(listener_set.parent, listener_set)])
_TRAFFIC = {"HTTP": Traffic.HTTP, "HTTPS": Traffic.HTTP, "UDP": Traffic.UDP}


class SettledListener(Value, frozen=True):
    """A listener as it is `written`, and as routing has it. It is accepted unless there is a `refusal`."""

    written: Listener
    routing: GatewayListener
    refusal: Fault | None
    unresolved: tuple[Fault, ...]

    @property
    def is_open(self) -> bool:
        return not self.refusal and (self.routing.credential is not None or not self.written.terminates_tls)


def _fault(listener: Listener, reason: str, code: Code, field: str, message: str, hint: str) -> Fault:
    return Fault(reason, Diagnostic(code, listener.meta.key, (*listener.path, field), f"{message}; {LEFT_OUT}", hint))


def _unusable(listener: Listener) -> Fault | None:
    """Why it could not be opened even if it were alone."""
    if listener.protocol and listener.protocol not in KINDS_BY_PROTOCOL:
        message = f"meshctl does not support the protocol {listener.protocol!r:.80}"
        hint = f"use one of {', '.join(KINDS_BY_PROTOCOL)}"
        return _fault(listener, "UnsupportedProtocol", Code.UNSUPPORTED_FIELD, "protocol", message, hint)
    if listener.mistake:
        return Fault("UnsupportedValue", listener.mistake)
    if listener.port in PROXY_OWN:
        message = f"port {listener.port} is the proxy's own"
        return _fault(listener, "PortUnavailable", Code.RESERVED_PORT, "port", message, "use another number")
    return None


class _Ports:
    """The listeners that have claimed each port, and each host on it."""

    def __init__(self) -> None:
        self._by_protocol = defaultdict[tuple[str, int], dict[str, Listener]](dict)
        self._by_host = defaultdict[tuple[str, int, str], list[Listener]](list)

    def add(self, listener: Listener) -> None:
        self._by_protocol[listener.transport, listener.port].setdefault(self._family(listener), listener)
        self._by_host[listener.transport, listener.port, listener.hostname].append(listener)

    def conflict(self, listener: Listener) -> Fault | None:
        for family, other in self._by_protocol[listener.transport, listener.port].items():
            if family != self._family(listener):
                message = f"{self._named(other, listener)} uses this port for {other.protocol}"
                hint = "give each protocol a port of its own"
                return _fault(listener, PROTOCOL_CONFLICT, Code.CONFLICT, "port", message, hint)
        for other in self._by_host[listener.transport, listener.port, listener.hostname]:
            if other is not listener:
                message = f"{self._named(other, listener)} has the same port and host name"
                hint = "give each listener a port or a host name of its own"
                return _fault(listener, HOSTNAME_CONFLICT, Code.CONFLICT, "hostname", message, hint)
        return None

    @staticmethod
    def _family(listener: Listener) -> str:
        """HTTPS and TLS can share a port, since the SNI tells them apart."""
        return listener.protocol.replace("HTTPS", "TLS")

    @staticmethod
    def _named(other: Listener, seen_from: Listener) -> str:
        return f"the listener {other.name}" if other.meta == seen_from.meta else str(other.meta.key)


def _conflicts(listeners: Sequence[Listener], earlier: _Ports) -> dict[str, Fault]:
    """By name. Those that lose only to each other still keep their ports from later objects."""
    lost = {listener.name: fault for listener in listeners if (fault := earlier.conflict(listener))}
    rest = [listener for listener in listeners if listener.name not in lost]
    for listener in rest:
        earlier.add(listener)
    return lost | {listener.name: fault for listener in rest if (fault := earlier.conflict(listener))}


def _invalid_kinds(listener: Listener) -> Iterator[Fault]:
    possible = ", ".join(kind.kind for kind in KINDS_BY_PROTOCOL.get(listener.protocol, ())) or "none"
    for path, kind in listener.invalid_kinds:
        message = f"a listener for {listener.protocol:.80} cannot have a {kind.kind} of the group {kind.group}"
        diagnostic = Diagnostic(Code.UNSUPPORTED_FIELD, listener.meta.key, path, message, f"it can have {possible}")
        yield Fault("InvalidRouteKinds", diagnostic)


def _settled(db: Database, gateway: Gateway, listener: Listener, refusal: Fault | None) -> SettledListener:
    tls = ListenerTls()
    if listener.terminates_tls and not listener.mistake:
        validation = gateway.validation_on(listener.port) if listener.protocol == "HTTPS" else None
        account = "" if gateway.service_hosts else gateway.workload_name
        tls = listener_tls(db, listener, gateway.meta.key, validation, account)
    if tls.lacks_ca and not refusal:
        message, hint = "no CA can verify its clients", "correct the Gateway's tls.frontend"
        reason, diagnostic = _fault(listener, "NoValidCACertificate", Code.NO_EFFECT, "tls", message, hint)
        of_cas = (fault.diagnostic for fault in tls.faults if fault.diagnostic.path[:2] == ("spec", "tls"))
        refusal = Fault(reason, replace(diagnostic, absent=tuple(key for own in of_cas for key in own.absent)))
    is_passed_through = listener.protocol == "TLS" and not listener.terminates_tls
    routing = GatewayListener(
        meta=listener.meta,
        path=listener.path,
        parent=listener.meta.key,
        port=listener.port,
        hosts=(ListenerHost("*", listener.hostname),),
        traffic=Traffic.PASSTHROUGH if is_passed_through else _TRAFFIC.get(listener.protocol, Traffic.TCP),
        credential=tls.credential,
        name=listener.name,
        allowed=AllowedRoutes(listener.kinds, listener.namespaces),
    )
    return SettledListener(listener, routing, refusal, (*tls.faults, *_invalid_kinds(listener)))


def allows(db: Database, gateway: Gateway, listener_set: ListenerSet) -> bool:
    return selects_namespace(db, gateway.listener_namespaces, listener_set.meta.namespace)


@query
def settled_listeners(db: Database, key: ObjectKey) -> dict[ObjectKey, tuple[SettledListener, ...]]:
    """Those of a Gateway of ours and of each ListenerSet that it allows."""
    if (gateway := our_gateway(db, key)) is None:
        return {}
    found, ports = {}, _Ports()
    owners: list[Gateway | ListenerSet] = [gateway]
    owners += (own for own in oldest_first(db.find(_BY_GATEWAY, key)) if allows(db, gateway, own))
    for owner in owners:
        unusable = {listener.name: fault for listener in owner.listeners if (fault := _unusable(listener))}
        refusals = unusable | _conflicts([own for own in owner.listeners if own.name not in unusable], ports)
        found[owner.meta.key] = tuple(_settled(db, gateway, own, refusals.get(own.name)) for own in owner.listeners)
    return found


@query
def listeners_of(db: Database, parent: ObjectKey) -> tuple[SettledListener, ...] | None:
    """Those of one Gateway or ListenerSet. None if it is not ours, or not allowed."""
    gateway = gateway_behind(db, parent)
    return settled_listeners(db, gateway).get(parent) if gateway else None


def _holds_its_port(listener: SettledListener) -> bool:
    return not listener.refusal or listener.refusal.reason == "NoValidCACertificate"


def gateway_listeners(db: Database, key: ObjectKey) -> Iterator[GatewayListener]:
    """One that lacks a certificate or a CA closes its connections, so that no wider listener gets them."""
    for listeners in settled_listeners(db, key).values():
        for listener in filter(_holds_its_port, listeners):
            closing = replace(listener.routing, traffic=Traffic.PASSTHROUGH, allowed=AllowedRoutes((), None))
            yield listener.routing if listener.is_open else closing


@query
def open_ports(db: Database, key: ObjectKey) -> tuple[tuple[int, Literal["TCP", "UDP"]], ...]:
    """Those that the Gateway's Service needs. A missing Secret does not take one away."""
    listeners = (listener for own in settled_listeners(db, key).values() for listener in own)
    return tuple(sorted({(own.written.port, own.written.transport) for own in listeners if _holds_its_port(own)}))

"""A gateway's route tables: which hosts an HTTP connection may ask for.

A client may ask for any host on any connection, and a browser does so for every host that the certificate is valid
for. It is served if the connection meets that host's own terms. If not, 421 tells it to make another.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from controlplane.config.routing.listener import Credential, GatewayListener, Traffic
from controlplane.model.names import host_covers, most_specific_host
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.translate.routing.listeners import GatewayPort, SniClaim
from controlplane.translate.security.certificates import Termination


class RouteTablePlan(Value, frozen=True):
    """A route table: the listeners that a connection reaches, and the hosts that need a connection of their own."""

    scope: Scope
    name: str
    claims: tuple[SniClaim, ...]
    misdirected: tuple[str, ...] = ()


def gateway_table_name(port: GatewayPort, listener: GatewayListener) -> str:
    """It is part of a filter chain, so it depends on nothing that an edit to another listener could change."""
    where = f"{port.port}.{port.bind}" if port.bind else str(port.port)
    if listener.credential is None:
        return f"http.{where}"
    return (
        f"https.{where}.{listener.shared_table or hashlib.sha256(repr(listener.credential).encode()).hexdigest()[:16]}"
    )


def _within(patterns: Iterable[str], names: Iterable[str]) -> set[str]:
    wildcards = [pattern for pattern in patterns if pattern.startswith("*")]
    return {name for pattern in wildcards for name in names if host_covers(pattern, name)}


def port_tables(scope: Scope, port: GatewayPort, usable: Mapping[Credential, Termination]) -> Iterator[RouteTablePlan]:
    """One for each of the `usable` credentials of declared listeners, and one for all the implicit listeners."""
    if not port.has_tls:
        if port.listeners[0].traffic is Traffic.HTTP:
            yield RouteTablePlan(scope, gateway_table_name(port, port.listeners[0]), port.claims)
        return
    claims: dict[str, list[SniClaim]] = {name: [] for name in port.withheld}
    credentials: dict[str, Credential] = {}
    listeners: dict[Credential, GatewayListener] = {}
    by_certificate: dict[object, set[str]] = {}
    implicit = []
    for claim in port.claims:
        claims.setdefault(claim.name, []).append(claim)
        if claim.listener.is_implicit:
            implicit.append(claim)
        elif (credential := claim.listener.credential) and claim.listener.traffic is Traffic.HTTP:
            credentials[claim.name], listeners[credential] = credential, claim.listener
            by_certificate.setdefault(credential.certificates, set()).add(claim.name)
    for own in filter(usable.__contains__, listeners):
        valid_for = usable[own].hosts
        expected = by_certificate[own.certificates] | _within(valid_for, claims)
        expected.update(name for host in valid_for if (name := most_specific_host(host, claims)))
        served = {name for name in expected if credentials.get(name) in usable and own.meets(credentials[name])}
        # A wildcard also stands for the hosts within it, as for a load balancer that sends no SNI.
        within = {
            name for name in _within(served, claims) if not (name in credentials and own.meets(credentials[name]))
        }
        reached = tuple(claim for name in sorted(served) for claim in claims[name])
        misdirected = tuple(sorted((expected | within) - served))
        yield RouteTablePlan(scope, gateway_table_name(port, listeners[own]), reached, misdirected)
    if any(claim.listener.credential in usable for claim in implicit):
        others = tuple(sorted(claims.keys() - {claim.name for claim in implicit}))
        yield RouteTablePlan(scope, gateway_table_name(port, implicit[0].listener), tuple(implicit), others)

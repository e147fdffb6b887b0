"""Which hosts an HTTP connection to a gateway may ask for.

A client may ask for any host on any connection, and a browser does so for every host that the certificate is valid
for. It is served if the connection meets that host's own terms. If not, 421 tells it to make another.
"""

import hashlib
from collections.abc import Iterable, Iterator

from controlplane.config.routing.listener import Credential, Traffic
from controlplane.model.names import host_covers, most_specific_host
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.translate.routing.listeners import GatewayPort, SniClaim
from controlplane.translate.security.certificates import Termination


class RouteTablePlan(Value, frozen=True):
    """A route table: the servers that a connection reaches, and the hosts that need a connection of their own."""

    scope: Scope
    table: str
    claims: tuple[SniClaim, ...]
    off_limits: tuple[str, ...] = ()


def table_name(socket: GatewayPort, credential: Credential | None) -> str:
    """It is part of a filter chain, so it depends on nothing that an edit to another server could change."""
    where = f"{socket.port}.{socket.bind}" if socket.bind else str(socket.port)
    if credential is None:
        return f"http.{where}"
    if credential.is_of_ingress:
        return f"https.{where}.ingress"
    return f"https.{where}.{hashlib.sha256(repr(credential).encode()).hexdigest()[:16]}"


def _within(patterns: Iterable[str], names: Iterable[str]) -> set[str]:
    wildcards = [pattern for pattern in patterns if pattern.startswith("*")]
    return {name for pattern in wildcards for name in names if host_covers(pattern, name)}


def port_tables(
    scope: Scope, socket: GatewayPort, terminations: dict[Credential, Termination]
) -> Iterator[RouteTablePlan]:
    """`terminations` are those of the credentials that can be used."""
    if not socket.has_tls:
        if socket.members[0].server.traffic is Traffic.HTTP:
            yield RouteTablePlan(scope, table_name(socket, None), socket.claims)
        return
    claims: dict[str, list[SniClaim]] = {name: [] for name in socket.withheld}
    credentials: dict[str, Credential] = {}
    by_certificate: dict[object, set[str]] = {}
    of_ingresses = []
    for claim in socket.claims:
        claims.setdefault(claim.name, []).append(claim)
        if claim.member.is_ingress:
            of_ingresses.append(claim)
        elif (credential := claim.member.server.credential) and claim.member.server.traffic is Traffic.HTTP:
            credentials[claim.name] = credential
            by_certificate.setdefault(credential.certificates, set()).add(claim.name)
    for own in dict.fromkeys(each for each in credentials.values() if each in terminations):
        valid_for = terminations[own].hosts
        expected = by_certificate[own.certificates] | _within(valid_for, claims)
        expected.update(name for host in valid_for if (name := most_specific_host(host, claims)))
        served = {name for name in expected if credentials.get(name) in terminations and own.meets(credentials[name])}
        # A wildcard also stands in for the hosts within it, as for a load balancer that sends no TLS name.
        within = {
            name for name in _within(served, claims) if not (name in credentials and own.meets(credentials[name]))
        }
        reached = tuple(claim for name in sorted(served) for claim in claims[name])
        yield RouteTablePlan(scope, table_name(socket, own), reached, tuple(sorted((expected | within) - served)))
    if usable := next((each for one in of_ingresses if (each := one.member.server.credential) in terminations), None):
        others = claims.keys() - {claim.name for claim in of_ingresses}
        yield RouteTablePlan(scope, table_name(socket, usable), tuple(of_ingresses), tuple(sorted(others)))

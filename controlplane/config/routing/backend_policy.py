"""Backend policies: how proxies call a host, and the subsets of its endpoints."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import astuple, replace

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.meta import Meta, Visibility
from controlplane.config.routing.listener import GrantedRoots, GrantedSecret
from controlplane.model.cluster import ConnectionPool, LoadBalancer, OutlierDetection, RetryBudget, Tunnel
from controlplane.model.tls import KeyFiles, Roots
from controlplane.model.value import Labels, Value


class ClientTls(Value, frozen=True):
    """BROKEN is TLS that cannot be set up as it was meant. Certificates are granted, in the Secret, or in files."""

    mode: Literal["DISABLE", "SIMPLE", "MUTUAL", "ISTIO_MUTUAL", "BROKEN"]
    server_name: str = ""
    servers: tuple[str, ...] = ()
    secret: str = ""
    key_files: KeyFiles | None = None
    root_files: Roots | None = None
    verifies: bool = True
    granted_certificate: GrantedSecret | None = None
    granted_roots: GrantedRoots | None = None


class TlsClient(Value, frozen=True):
    """A parent whose rules originate the TLS that a Service asks for, and the certificate that they show."""

    certificate: GrantedSecret | None = None


class PortPolicy(Value, frozen=True):
    """How to call one port. None is a section that is not written."""

    balancer: LoadBalancer | None = None
    pool: ConnectionPool | None = None
    outliers: OutlierDetection | None = None
    tls: ClientTls | None = None
    retry_budget: RetryBudget | None = None
    proxy_protocol: Literal["V1", "V2"] | None = None
    tunnel: Tunnel | None = None


class TrafficPolicy(Value, frozen=True):
    """How to call a host or a subset. Each entry of `by_port` is written at its entry of `port_sources`."""

    source: FieldRef
    default: PortPolicy
    by_port: tuple[tuple[int, PortPolicy], ...] = ()
    port_sources: tuple[FieldRef, ...] = ()

    def for_port(self, port: int, inherited: PortPolicy) -> PortPolicy:
        """Each section that is written replaces its parent's. A port's settings replace all that a port can have."""
        sections = zip(astuple(self.default), astuple(inherited), strict=True)
        merged = PortPolicy(*(own or parents for own, parents in sections))
        if own := dict(self.by_port).get(port):
            return replace(merged, balancer=own.balancer, pool=own.pool, outliers=own.outliers, tls=own.tls)
        return merged


class Subset(Value, frozen=True):
    source: FieldRef
    name: str
    labels: Labels
    policy: TrafficPolicy | None


class BackendPolicy(Value, frozen=True):
    """What one object says about calls to the hosts that `host` covers."""

    meta: Meta
    host: str
    visibility: Visibility
    policy: TrafficPolicy | None
    subsets: tuple[Subset, ...]
    # The callers that it is for, all in its own namespace. None is all that it is visible to.
    selector: Labels | None = None
    # With no selector, whether it is merged into those that have one. In Istio, its own exportTo must list `.`.
    joins_selected: bool = False

    def policies(self) -> Iterator[tuple[FieldPath, str, TrafficPolicy]]:
        """Each that is written, with where it is and the name of its subset."""
        if self.policy:
            yield self.policy.source.path, "", self.policy
        for subset in self.subsets:
            if subset.policy:
                yield subset.policy.source.path, subset.name, subset.policy

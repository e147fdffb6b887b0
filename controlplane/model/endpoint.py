"""Endpoints: the servers behind a cluster, and their localities."""

from controlplane.model.value import Value

LOCALITY_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone")


class Locality(Value, frozen=True, order=True):
    region: str = ""
    zone: str = ""
    subzone: str = ""

    @property
    def parts(self) -> tuple[str, str, str]:
        return self.region, self.zone, self.subzone

    def covers(self, other: "Locality") -> bool:
        """Whether this matches `other` as a pattern, in which a part that is a star or is empty stands for any."""
        return all(own in ("", "*", theirs) for own, theirs in zip(self.parts, other.parts, strict=True))


class LocalityPolicy(Value, frozen=True):
    """Locality load balancing.

    `shares` gives, for callers in a locality, the percentage for each other. `failover` pairs regions.

    `priority` lists labels, or LABEL=VALUE, that an endpoint should have in common with its caller. With a
    `zone_aware_size`, callers keep to their zone in a region that has at least so many endpoints.
    """

    is_enabled: bool = True
    shares: tuple[tuple[Locality, tuple[tuple[Locality, int], ...]], ...] = ()
    failover: tuple[tuple[str, str], ...] = ()
    priority: tuple[str, ...] = ()
    zone_aware_size: int | None = None

    @property
    def weighs_localities(self) -> bool:
        return self.is_enabled and (bool(self.shares) or self.zone_aware_size is not None)


class Endpoint(Value, frozen=True, order=True):
    locality: Locality
    address: str
    port: int
    has_mutual_tls: bool = False
    weight: int = 1


class EndpointGroup(Value, frozen=True):
    """The endpoints of one locality. They are used only as far as those with a lower `priority` are unhealthy."""

    locality: Locality
    endpoints: tuple[Endpoint, ...]
    weight: int
    priority: int = 0

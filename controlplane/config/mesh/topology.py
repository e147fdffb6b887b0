"""The `gatewayTopology` of the mesh: what stands in front of its gateways."""

from typing import Annotated, Literal

from controlplane.config.schema.scalars import between
from controlplane.config.schema.spec import Spec
from controlplane.model.proxy_settings import CertificateHeader, Topology


class _Present(Spec, frozen=True):
    """Written as `{}`."""


class TopologySpec(Spec, frozen=True):
    num_trusted_proxies: Annotated[int, between(0, 1000)] = 0
    forward_client_cert_details: Literal["UNDEFINED", CertificateHeader] = "UNDEFINED"
    proxy_protocol: _Present | None = None


def topology(spec: TopologySpec) -> Topology:
    header = spec.forward_client_cert_details
    expects_proxy_header = spec.proxy_protocol is not None and "proxy_protocol" not in spec.broken
    return Topology(spec.num_trusted_proxies, "SANITIZE_SET" if header == "UNDEFINED" else header, expects_proxy_header)

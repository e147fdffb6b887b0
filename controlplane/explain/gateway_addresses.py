"""Where each Gateway of the Gateway API takes connections, and which proxies get them."""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database
from controlplane.translate.checks.gatewayapi.proxies import reachability, ready_proxies, services_of
from controlplane.translate.frontends.gatewayapi.classes import our_gateway, our_gateways
from controlplane.translate.frontends.gatewayapi.listeners import open_ports


class GatewayAddresses(NamedTuple):
    key: ObjectKey
    addresses: list[str]
    ports: list[tuple[int, str]]
    proxies: list[str]  # The addresses of those that are ready.


def gateway_addresses(db: Database) -> Iterator[GatewayAddresses]:
    for gateway in filter(None, [our_gateway(db, key) for key in our_gateways(db)]):
        key = gateway.meta.key
        selectors = (service.selector for service in services_of(db, gateway))
        proxies = {pod.addresses[0] for selector in selectors for pod in ready_proxies(db, key.namespace, selector)}
        addresses = [address for _, address in reachability(db, key).addresses]
        yield GatewayAddresses(key, addresses, sorted(open_ports(db, key)), sorted(proxies))

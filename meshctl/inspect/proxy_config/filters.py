"""The filter flags, and Envoy's addresses as those flags match them and the tables sort them."""

import ipaddress
from typing import NamedTuple, Self

from meshctl.addresses import HostPort
from meshctl.inspect.fieldnames import Message


class FilterFlags(NamedTuple):
    """The command's filter flags. None lets everything through."""

    port: int | None = None
    address: str | None = None
    type: str | None = None
    name: str | None = None
    fqdn: str | None = None
    subset: str | None = None
    direction: str | None = None
    cluster: str | None = None
    status: str | None = None


class EnvoyAddress(NamedTuple):
    """Envoy's Address message: an IP address and a port, a Unix socket, or an internal listener."""

    host: str
    port: int = 0

    @classmethod
    def of(cls, address: Message) -> Self:
        match address:
            case {"socketAddress": socket}:
                return cls(socket.get("address", ""), socket.get("portValue", 0))
            case {"pipe": pipe}:
                return cls(f"unix://{pipe.get('path', '')}")
            case {"envoyInternalAddress": internal}:
                return cls(f"envoy://{internal.get('serverListenerName', '')}/{internal.get('endpointId', '')}")
        return cls("-")

    def __str__(self) -> str:
        return str(HostPort(self.host, self.port)) if self.port else self.host

    def has_host(self, text: str | None) -> bool:
        return text is None or host_order(text.strip("[]").lower()) == host_order(self.host.lower())


def host_order(host: str) -> tuple[int, int, str]:
    """Puts 10.0.0.9 before 10.0.0.10, and is the same for every spelling of an IPv6 address."""
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return 0, 0, host.removeprefix("unix://")
    return ip.version, int(ip), ""

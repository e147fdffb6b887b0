"""The ports that a pod's containers seem to listen on. Only diagnostics rest on this, so a bad spec gives none."""

import functools
import re
from typing import NamedTuple

import msgspec

_NUMBER = re.compile(rb"(?<![\w.])[1-9][0-9]{1,4}(?![\w.])")


class ContainerPorts(NamedTuple):
    """`declared` are TCP ports. `mentioned` are the other numbers in probes, commands and variables."""

    declared: tuple[int, ...] = ()
    mentioned: tuple[int, ...] = ()
    is_on_host: bool = False


class _Fields(msgspec.Struct, rename="camel", omit_defaults=True):
    """A few fields, read by msgspec and not by our own decoder, since this is done for every pod that changes."""


class _Port(_Fields):
    container_port: int = 0
    host_port: int | None = None
    protocol: str | None = None


class _Action(_Fields):
    port: int | str | None = None


class _Probe(_Fields):
    http_get: _Action | None = None
    tcp_socket: _Action | None = None
    grpc: _Action | None = None


class _Variable(_Fields):
    value: object = None


class _Container(_Fields):
    """The webhook points probes at the proxy, and leaves their own ports in the arguments of its init container."""

    name: str = ""
    ports: list[_Port] | None = None
    command: object = None
    args: object = None
    env: list[_Variable] | None = None
    startup_probe: _Probe | None = None
    readiness_probe: _Probe | None = None
    liveness_probe: _Probe | None = None


class _Spec(_Fields):
    host_network: bool | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None


@functools.lru_cache(maxsize=64)  # Replicas come one after another, and mostly have the same text.
def _numbers(text: bytes) -> frozenset[int]:
    return frozenset(map(int, _NUMBER.findall(text)))


def container_ports(written: object, not_of: str) -> ContainerPorts:
    """For a pod's `spec`. The container named `not_of` counts only towards `is_on_host`."""
    try:
        spec = msgspec.convert(written, _Spec)
        containers = [*(spec.containers or ()), *(spec.init_containers or ())]
        own = [container for container in containers if container.name != not_of]
        declared = {port.container_port for one in own for port in one.ports or () if port.protocol in (None, "TCP")}
        mentioned = _numbers(msgspec.json.encode(own)) - declared if declared else ()
    except (msgspec.ValidationError, TypeError, UnicodeError, RecursionError):
        return ContainerPorts()
    has_host_port = any(port.host_port for container in containers for port in container.ports or ())
    return ContainerPorts(tuple(sorted(declared)), tuple(sorted(mentioned)), bool(spec.host_network or has_host_port))

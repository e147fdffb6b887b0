"""The filters with which a sidecar gets a host that it does not hold. They run only where a route enables them.

1. A script looks the Host header up among the known hosts. A name that it does not find is never asked for.
2. Envoy asks for the cluster that stands for the host (ODCDS), which unlike a virtual host has a timeout.
3. Two filters record whether it came. If it did, the request is left with no route.
4. So Envoy asks for a virtual host (VHDS). The answer is empty, but makes the request take up the newest route table.
"""

from collections.abc import Iterable, Mapping
from importlib import resources
from urllib.parse import quote

from envoy.config.core.v3 import base_pb2
from envoy.extensions.filters.http.lua.v3 import lua_pb2
from envoy.extensions.filters.http.on_demand.v3 import on_demand_pb2
from envoy.extensions.filters.network.tcp_proxy.v3 import tcp_proxy_pb2
from google.protobuf.duration_pb2 import Duration

from controlplane.model.demand import KnownService, known_hosts_name
from controlplane.render.filters import ChainContext, FilterModule, HttpFilter
from controlplane.render.filters.filter_state import request_state, state_value
from controlplane.render.parts import fragments, nested, packed, typed_extension
from controlplane.render.protobuf import ADS, discovery_of, pack
from controlplane.xds.resources import ECDS, Fragment, Resource

METADATA = "meshctl.on_demand"
CLUSTER_HEADER = "x-meshctl-on-demand"
_TIMEOUT = Duration(seconds=5)
TCP_ON_DEMAND = tcp_proxy_pb2.TcpProxy.OnDemand(odcds_config=ADS, timeout=_TIMEOUT)
_KNOWN_HOSTS = Fragment.of((resources.files(__package__) / "known_hosts.lua").read_bytes())
_ANSWER = (resources.files(__package__) / "on_demand_answer.lua").read_text()

CLUSTER_FILTER = "on-demand-cluster"
_CONFIGS = {
    CLUSTER_FILTER: pack(on_demand_pb2.OnDemand(odcds={"source": ADS, "timeout": _TIMEOUT})),
    "on-demand-record": request_state(
        state_value("meshctl.on_demand_cluster", "%UPSTREAM_CLUSTER_RAW%", "envoy.string")
    ),
    "on-demand-answer": pack(lua_pb2.Lua(default_source_code={"inline_string": _ANSWER})),
    "on-demand-routes": pack(on_demand_pb2.OnDemand()),
}
ASKING_FILTERS = tuple(_CONFIGS)


def _known_hosts(context: ChainContext) -> HttpFilter | None:
    if not (context.proxy.is_on_demand and context.proxy.is_shared):
        return None
    name = known_hosts_name(context.listener.port)
    return HttpFilter(name=name, config_discovery=discovery_of(lua_pb2.Lua()), disabled=True)


def _asking(name: str) -> FilterModule:
    http_filter = HttpFilter(name=name, typed_config=_CONFIGS[name], disabled=True)
    return FilterModule(for_listener=lambda context: http_filter if context.proxy.is_on_demand else None)


def _line(kind: str, name: str, *lists: Iterable[str]) -> str:
    """Nothing that is left unquoted can end a word, or the script's string."""
    return " ".join(",".join(quote(text, "*:/[]") for text in texts) for texts in ([kind], [name], *lists)) + "\n"


def service_lines(services: Iterable[KnownService]) -> Fragment:
    lines = (
        _line("h" if service.is_headless else "s", service.name, service.addresses)
        if service.identities is None
        else _line("f", service.name, service.addresses, service.identities)
        for service in services
    )
    return Fragment.of("".join(lines).encode())


def other_host_lines(domains_by_host: Mapping[str, Iterable[str]]) -> Fragment:
    return Fragment.of("".join(_line("o", host, domains) for host, domains in domains_by_host.items()).encode())


def known_hosts_resource(port: int, service_suffix: str, lines: Iterable[Fragment]) -> Resource:
    start = f'local suffix, port = "{quote(service_suffix)}", {port}\nlocal listed = [=[\n'.encode()
    script = nested(base_pb2.DataSource.INLINE_STRING_FIELD_NUMBER, [start, *lines, b"]=]\n", _KNOWN_HOSTS])
    config = packed(lua_pb2.Lua, nested(lua_pb2.Lua.DEFAULT_SOURCE_CODE_FIELD_NUMBER, script))
    name = known_hosts_name(port)
    return Resource.joining(ECDS, name, fragments(typed_extension(name, config)))


FILTERS = (FilterModule(for_listener=_known_hosts), *map(_asking, ASKING_FILTERS))

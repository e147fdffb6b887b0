"""The compiler without a server. What it serves is read back with envoy-data-plane, a decoder independent of ours."""

import envoy_data_plane.envoy.extensions.filters.http.fault.v3
import envoy_data_plane.envoy.extensions.filters.network.http_connection_manager.v3
import envoy_data_plane.envoy.extensions.filters.network.tcp_proxy.v3
import envoy_data_plane.envoy.extensions.upstreams.http.v3  # noqa: F401
from envoy_data_plane.envoy.config.cluster.v3 import Cluster
from envoy_data_plane.envoy.config.endpoint.v3 import ClusterLoadAssignment
from envoy_data_plane.envoy.config.listener.v3 import Listener
from envoy_data_plane.envoy.config.route.v3 import RouteConfiguration
from envoy_data_plane.envoy.service.discovery.v3 import DiscoveryResponse

from controlplane.config.keys import DOCUMENT
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.config.parsing import parse
from controlplane.model.demand import Demand
from controlplane.model.proxy import Proxy
from controlplane.pipeline.compiler import Compiler
from controlplane.xds.resources import CDS, EDS, LDS, RDS

SIDECAR = Proxy("client", "book", ("10.244.0.11",))
GATEWAY = Proxy("edge", "istio-system", ("10.244.0.61",), True, frozenset({("istio", "ingressgateway")}))
_MESSAGES = {CDS: Cluster, EDS: ClusterLoadAssignment, LDS: Listener, RDS: RouteConfiguration}


def parsed(manifest):
    return parse(manifest, DOCUMENT.key("", "test"))


def contents(snapshot):
    """Every resource's version and bytes."""
    return {
        (kind.name, name): (view.get(name).version, b"".join(view.get(name).parts))
        for kind, view in snapshot.items()
        for name in view.names()
    }


class Compiled:
    def __init__(self, *manifests, derives_endpoints=True):
        self.compiler = Compiler(CompilerSettings(derives_endpoints))
        self._watches = {}
        self.apply(*manifests)

    def apply(self, *manifests, delete=()):
        self.compiler.stage({each.key: each for each in map(parsed, manifests)})
        self.compiler.stage(dict.fromkeys(parsed(each).key for each in delete))
        return self.compiler.commit()

    def snapshot(self, proxy=SIDECAR):
        if proxy not in self._watches:
            self._watches[proxy] = self.compiler.watch(proxy)
        return self._watches[proxy].value

    def on_demand(self, proxy, hosts):
        """The snapshot of a sidecar whose workload has called these hosts."""
        stream = len(self._watches) + 1
        self.compiler.stage_demand(stream, Demand(frozenset(hosts)))
        self.compiler.commit()
        self._watches[stream] = self.compiler.watch(proxy, stream=stream)
        return self._watches[stream].value

    def disconnect(self, proxy):
        if proxy in self._watches:
            self._watches.pop(proxy).close()

    def names(self, kind, proxy=SIDECAR):
        return set(self.snapshot(proxy)[kind].names())

    def get(self, kind, name, proxy=SIDECAR):
        [entry] = DiscoveryResponse.parse(b"".join(self.snapshot(proxy)[kind].get(name).parts)).resources
        assert entry.type_url == kind.value
        return _MESSAGES[kind].parse(entry.value)

    def host(self, name, table="9080", proxy=SIDECAR):
        [found] = (host for host in self.get(RDS, table, proxy).virtual_hosts if host.name == name)
        return found

    def endpoints(self, cluster, proxy=SIDECAR):
        members = (member for group in self.get(EDS, cluster, proxy).endpoints for member in group.lb_endpoints)
        sockets = (member.endpoint.address.socket_address for member in members)
        return [f"{socket.address}:{socket.port_value}" for socket in sockets]

    def diagnostics(self):
        """Without those that say that a selector picks nothing, as most tests have no need of pods."""
        found = (each.diagnostic for each in self.compiler.diagnostics())
        return [each for each in found if each.code not in ("NoPods", "EmptySubset")]

    def problems(self):
        return [(each.code, each.field) for each in self.diagnostics()]

"""The mesh that faults are tried on: mutual TLS, a real API server behind a relay, and meshctl with planted bugs."""

import contextlib
import json
import sys

from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.config.kinds import KINDS
from controlplane.model.demand import is_demand_cluster
from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS, digest
from meshctl.demo.sandbox import HUB_V4
from tests.faults import bugs
from tests.faults.api_relay import ApiRelay
from tests.support.compiled import Compiled
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.mesh import XDS
from tests.support.objects import destination_rule, route, service, virtual_service
from tests.support.secure_mesh import SIDECAR, XDS_TLS, SecureMesh

URL = "http://reviews.book:9080/"
_INSTALLED = [kind for kind in KINDS if kind.parse and not kind.is_gateway_api]
_READ = ",".join(kind.plural for kind in _INSTALLED if kind.name not in ("Secret", "ConfigMap"))


def pin(version, subset=None):
    """Rules that send every request for reviews to one pod."""
    subset = subset or version
    subsets = [{"name": subset, "labels": {"version": version}}]
    return destination_rule("reviews", subsets=subsets), virtual_service("reviews", route("reviews", subset))


class FaultMesh(SecureMesh):
    """`shop` speaks state-of-the-world xDS. `spare` takes no load, so its Envoy can be replaced."""

    def start(self):
        self.add("client", 11, {"app": "client", **SIDECAR})
        self.add("shop", 41, {"app": "shop", **SIDECAR}, namespace="other")
        self.add("spare", 31, {"app": "spare", **SIDECAR})
        for number in (1, 2):
            self.add(f"reviews-v{number}", 20 + number, {"app": "reviews", "version": f"v{number}", **SIDECAR})
        self.start_with([service("reviews", "10.96.0.20"), service("spare", "10.96.0.30")], sotw=["shop"])
        self.await_pods("reviews-v1", "reviews-v2")

    def start_control_plane(self):
        self.relay = ApiRelay(self.api)
        flags = ["--kubeconfig", self.relay.kubeconfig, "--xds-tls", XDS_TLS]
        flags += ["--webhooks", "127.0.0.1:15017", "--image", "meshctl:1", "--envoy-image", "envoy:1"]
        program = (sys.executable, bugs.__file__)
        return ControlPlane(self.network.hub, self.folder, XDS, *flags, program=program)

    def close(self):
        if hasattr(self, "relay"):
            self.relay.close()
        super().close()

    def await_pods(self, *names, callers=("client", "shop")):
        eventually(lambda: all(self[each].pods_answering(URL, 12) == set(names) for each in callers), 90)

    def replace_spare_envoy(self):
        """With the token that is in its file now."""
        spare = self["spare"]
        spare.envoy.kill()
        spare.envoy.wait()
        spare.envoy = spare.netns.spawn(spare.envoy.args[spare.envoy.args.index("env") :], self.folder / "spare.log")
        spare.wait_until_ready()

    @contextlib.contextmanager
    def second_replica(self, folder, *flags):
        flags = ["--kubeconfig", self.api.kubeconfig, "--xds-tls", f"{HUB_V4}:15022", *flags]
        replica = ControlPlane(self.network.hub, folder, "127.0.0.1:15020", *flags, monitoring=15024)
        try:
            replica.wait_until_ready()
            yield replica
        finally:
            replica.process.terminate()
            replica.process.wait()
            self.send_to_second_replica()

    def send_to_second_replica(self, *names):
        """The new connections of these pods alone, as a Service would send some."""
        self.network.hub.run("iptables", "-t", "nat", "-F", "PREROUTING")
        for name in names:
            rule = f"-t nat -A PREROUTING -s {self[name].ip} -p tcp --dport 15012 -j REDIRECT --to-ports 15022"
            self.network.hub.run("iptables", *rule.split())

    def await_fresh_config(self):
        """Until every Envoy holds what a new compiler makes of the objects that exist."""
        objects = json.loads(self.api.kubectl("get", _READ, "-A", "-o=json"))["items"]
        fresh = Compiled(*objects, derives_endpoints=False)
        for workload in self.proxies:
            eventually(lambda each=workload: _holds(each, fresh), 60)


def _holds(workload, fresh):
    def dumped(resource):
        return json.loads(workload.admin(f"/config_dump?resource=dynamic_{resource}")).get("configs", [])

    proxy = Proxy(workload.name, workload.namespace, (workload.ip,), is_authenticated=True)
    held = {
        CDS: {each["cluster"]["name"]: each["version_info"] for each in dumped("active_clusters")},
        LDS: {each["name"]: each.get("active_state", {}).get("version_info") for each in dumped("listeners")},
        RDS: {each["route_config"]["name"]: each["version_info"] for each in dumped("route_configs")},
    }
    snapshot = fresh.snapshot(proxy)
    if workload.mesh.on_demand and workload.name != "shop":
        called = {name.partition("|")[2] for name in filter(is_demand_cluster, held[CDS])} - {""}
        snapshot = fresh.on_demand(proxy, called)
        # Envoy gives a table the version of the last VHDS response, so its routes are compared instead.
        assert held.pop(RDS).keys() == set(snapshot[RDS].names())
        for table in (each["route_config"] for each in dumped("route_configs")):
            expected = RouteConfiguration.FromString(snapshot[RDS].get(table["name"]).content(RDS))
            assert {
                host["name"]: [route.get("route", {}).get("cluster", "") for route in host["routes"]]
                for host in table["virtual_hosts"]
            } == {host.name: [route.route.cluster for route in host.routes] for host in expected.virtual_hosts}
    for kind, versions in held.items():
        view = snapshot[kind]
        assert versions.keys() == set(view.names())
        hashes = {name: view.get(name).version for name in sorted(versions)}
        # Under state-of-the-world a version is that of a response, which here holds just one route table.
        if workload.name != "shop" or kind is RDS:
            assert versions == hashes
        else:
            stat = "cluster_manager.cds" if kind is CDS else "listener_manager.lds"
            latest = workload.admin(f"/stats?filter=^{stat}.version_text").split('"')[1]
            assert latest == digest("".join(hashes.values()).encode())
    for cluster in json.loads(workload.admin("/clusters?format=json"))["cluster_statuses"]:
        if cluster["name"] in fresh.names(EDS, proxy):
            sockets = (host["address"]["socket_address"] for host in cluster.get("host_statuses", ()))
            found = {f"{each['address']}:{each['port_value']}" for each in sockets}
            assert found == set(fresh.endpoints(cluster["name"], proxy))
    return True

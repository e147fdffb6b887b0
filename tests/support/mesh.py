"""A small mesh of real Envoys with real capture, fed by `meshctl serve`."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import yaml

from meshctl.demo.sandbox import HUB_V4, Network
from tests.support.components import eventually, require, require_namespaces
from tests.support.control_plane import ControlPlane
from tests.support.objects import destination_rule, port, service
from tests.support.workload import Workload

XDS = f"{HUB_V4}:15010"
REVIEWS = {"reviews-v1", "reviews-v2", "reviews-v3"}


def _key(manifest):
    return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


class Mesh:
    """Pods and a control plane. `mesh["reviews-v1"]` is a pod."""

    def __init__(self, folder, sotw=False, on_demand=False):
        require("envoy", "iptables", "openssl")
        require_namespaces()
        self.folder, self.sotw, self.on_demand = folder, sotw, on_demand
        self.network = Network(ipv6=True)
        self.workloads = {}
        self.addresses = {}
        self.certificate = folder / "app.pem"
        subject = ["-subj", "/CN=app", "-addext", "subjectAltName=DNS:app", "-keyout", "-", "-nodes"]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        self.certificate.write_text(self.network.hub.run("openssl", "req", "-x509", *curve, *subject))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.certificate)

    def __getitem__(self, name):
        return self.workloads[name]

    @property
    def proxies(self):
        return [workload for workload in self.workloads.values() if workload.proxy]

    def add(self, name, number, labels, dual_stack=False, **options):
        addresses = [f"10.244.0.{number}", *([f"fd00:244::{number}"] if dual_stack else [])]
        workload = self.workloads[name] = Workload(self, name, addresses, labels, **options)
        self.addresses[name] = workload.ip
        if workload.proxy != "gateway":
            workload.start_application(self._tls)
        return workload

    def address_of(self, host):
        """Stands in for DNS."""
        return self.addresses.get(host.partition(".")[0], host)

    def learn_addresses(self, manifests):
        services = (each for each in manifests if each["kind"] == "Service" and "clusterIP" in each["spec"])
        self.addresses |= {each["metadata"]["name"]: each["spec"]["clusterIP"] for each in services}

    def serve(self, *flags):
        self.control_plane = ControlPlane(self.network.hub, self.folder, XDS, *flags)
        self.control_plane.wait_until_ready()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda workload: workload.start_envoy(XDS, self.sotw), self.proxies))
        for workload in self.proxies:
            workload.wait_until_ready()

    def wait_until_synced(self):
        self.control_plane.wait_until_synced([workload.name for workload in self.proxies])

    def close(self):
        with ThreadPoolExecutor(64) as pool:
            list(pool.map(lambda server: server.stop(), [s for each in self.workloads.values() for s in each.servers]))
        self.network.close()


class BookMesh(Mesh):
    """The mesh that most traffic tests share, configured from one file."""

    def start(self):
        self.add("productpage-v1", 11, {"app": "productpage", "version": "v1"}, dual_stack=True)
        for number in (1, 2, 3):
            self.add(f"reviews-v{number}", 20 + number, {"app": "reviews", "version": f"v{number}"})
        self.add("ratings-v1", 31, {"app": "ratings", "version": "v1"}, dual_stack=True)
        self.add("shop", 41, {"app": "shop"}, namespace="other")
        self.add("legacy-v1", 51, {"app": "legacy"}, proxy=None)
        self.add("gateway", 61, {"istio": "ingressgateway"}, namespace="istio-system", proxy="gateway")
        self.add("outside", 71, {}, dual_stack=True, namespace=None, proxy=None)
        reviews_ports = [port("http", 9080), port("http-web", 80, "web"), port("tcp", 9000), port("tls", 443, 8443)]
        gateway_ports = [port("http2", 80, 18080)]
        self.base = [
            *(workload.manifest() for workload in self.workloads.values() if workload.namespace),
            service("productpage", "10.96.0.10"),
            service("reviews", "10.96.0.20", reviews_ports),
            service("ratings", "10.96.0.30"),
            service("legacy", "10.96.0.50", [port("http", 9080), port("tcp", 9000)]),
            service("ingress", "10.96.0.60", gateway_ports, "istio-system", selector={"istio": "ingressgateway"}),
            destination_rule("reviews", "v1", "v2", "v3"),
        ]
        self.config = self.folder / "config"
        self.config.mkdir()
        self.write(*self.base)
        self.serve("--config", self.config)

    def write(self, *manifests):
        self.learn_addresses(manifests)
        scratch = self.config / ".next"
        scratch.write_text(yaml.dump_all(manifests, Dumper=yaml.CSafeDumper))
        scratch.replace(self.config / "mesh.yaml")

    def have_called(self, client, *services):
        """Makes a sidecar on demand one that is sent these Services whenever they exist, as any other is."""
        if self.on_demand:
            self.apply(*services)
            for written in services:
                client.get(f"http://{written['metadata']['name']}:9080/")
            self.apply()
            hosts = tuple(f"||{written['metadata']['name']}.book" for written in services)
            eventually(lambda: not any(host in name for host in hosts for name in client.cluster_names()))

    def apply(self, *manifests, without=(), wait=True):
        """Make the config the base objects plus these, and wait until every proxy has acknowledged it."""
        objects = {_key(each): each for each in (*self.base, *manifests)}
        commits = self.control_plane.metric("meshctl_commit_seconds_count")
        self.write(*(each for key, each in objects.items() if key not in map(_key, without)))
        eventually(lambda: self.control_plane.metric("meshctl_commit_seconds_count") > commits)
        if wait:
            self.wait_until_synced()

"""Two nodes with real Envoys, real `meshctl node` and routed pods, in network namespaces with no kubelet."""

import base64
import json
import socket

from meshctl.demo.sandbox import Namespace
from meshctl.inspect import admin
from tests.support import echo, objects
from tests.support.components import eventually
from tests.support.control_plane import MESHCTL
from tests.support.mesh import BookMesh
from tests.support.workload import Workload

PLAIN = {"sidecar.istio.io/inject": "false"}
NODES = {"node-a": 101, "node-b": 102}
PODS = {"web-1": ("node-a", "v1"), "web-2": ("node-a", "v2"), "web-3": ("node-b", "v2"), "client": ("node-a", "")}


def _ip(namespace, *commands):
    namespace.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))


class NodeHost(Workload):
    """Node N is at 10.244.0.N and fd00:244::N. Its pods are in 10.N.0.0/24, on links that have no address."""

    def __init__(self, mesh, name, number):
        super().__init__(mesh, name, [f"10.244.0.{number}", f"fd00:244::{number}"], {}, "istio-system", "node")
        self.number, self.ready_file = number, mesh.folder / f"{name}.ready"
        self.netns.run("sysctl", "-w", "net.ipv4.ip_forward=1")
        _ip(self.netns, *(f"route add 10.{n}.0.0/24 via 10.244.0.{n}" for n in NODES.values() if n != number))

    def manifest(self):
        status = {"addresses": [{"type": "InternalIP", "address": each} for each in self.addresses]}
        return objects.manifest("v1", "Node", self.name, None, status=status)

    def start_envoy(self, xds, sotw, name=None):
        name = name or self.name
        bootstrap = self.mesh.folder / f"{name}.json"
        flags = [f"--node={self.name}", f"--pod={name}", f"--ip={','.join(self.addresses)}", *["--sotw"] * sotw]
        flags += [f"--namespace={self.namespace}", f"--xds-address={xds}", f"--bootstrap={bootstrap}"]
        self.token_file, self.admin_socket = bootstrap.with_suffix(".token"), bootstrap.with_suffix(".admin")
        self.netns.run(*MESHCTL, "proxy", "init", f"--admin-token-file={self.token_file}", *flags)
        argv = ["envoy", "-c", str(bootstrap), "--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]
        self.envoy = self.netns.spawn(argv, self.mesh.folder / f"envoy-{name}.log")
        self.start_agent(name)

    def admin(self, path, method="GET"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.admin_socket))
            return admin.admin_request(connection, method, path, self.name).decode()

    def start_agent(self, name=None):
        files = self.mesh.folder / (name or self.name)
        self.ready_file = files.with_suffix(".ready")
        flags = [f"--socket={files}.sock", f"--ready-file={self.ready_file}", "--repair-every=1s"]
        self.agent = self.netns.spawn([*MESHCTL, "node", *flags], files.with_suffix(".log"))

    def wait_until_ready(self):
        eventually(self.ready_file.exists, 60)

    def follows_plan(self):
        tables = json.loads(self.admin("/config_dump?resource=dynamic_route_configs&name_regex=node-plan"))["configs"]
        answer = tables[0]["route_config"]["virtual_hosts"][0]["routes"][0]["direct_response"]["body"]["inline_bytes"]
        plan, rules = json.loads(base64.b64decode(answer)), [each.split() for each in self.rules()]

        def sockets(target):
            return sorted([each[3].partition("/")[0], int(each[9])] for each in rules if target in each)

        return (sockets("DNAT"), sockets("REJECT")) == (plan["served"], sorted(plan["served"] + plan["refused"]))

    def rules(self):
        saved = self.netns.run("iptables-save") + self.netns.run("ip6tables-save")
        return [line for line in saved.splitlines() if line.startswith("-A") or "MESHCTL" in line]


class PodOnNode(Workload):
    def __init__(self, mesh, name, node, number, labels, proxy=None):
        self.mesh, self.name, self.labels, self.namespace, self.proxy = mesh, name, labels, "book", proxy
        self.node, self.ip, self.netns, self.servers = node, f"10.{node.number}.0.{number}", Namespace(), []
        self.addresses = [self.ip]
        link = f"pod{number}"
        peer = f"peer name eth0 netns {self.netns.thread_id}"
        _ip(node.netns, f"link add {link} up type veth {peer}", f"route add {self.ip} dev {link}")
        way_out = f"route add default via {node.ip} dev eth0 onlink"
        _ip(self.netns, "link set eth0 up", f"address add {self.ip}/32 dev eth0", way_out)

    def manifest(self, **changes):
        return super().manifest(node=self.node.name, **changes)


class NodeMesh(BookMesh):
    """`meshed` is a web pod of no version, with a sidecar. `outside` is on the nodes' network."""

    def start(self):
        for name, number in NODES.items():
            self.workloads[name] = NodeHost(self, name, number)
            _ip(self.network.hub, f"route add 10.{number}.0.0/24 via 10.244.0.{number}")
        for number, (name, (node, version)) in enumerate(PODS.items(), 1):
            labels = PLAIN | ({"app": "web", "version": version} if version else {})
            self.workloads[name] = PodOnNode(self, name, self[node], number, labels)
        self.workloads["meshed"] = PodOnNode(self, "meshed", self["node-b"], 9, {"app": "meshed"}, "sidecar")
        for pod in (each for each in self.workloads.values() if isinstance(each, PodOnNode)):
            pod.listen(80)
            pod.listen(9000, echo.Greeter)
        self.base = [each.manifest() for each in self.workloads.values()]
        self.workloads["outside"] = Workload(self, "outside", ["10.244.0.71", "fd00:244::71"], {}, None, None)
        _ip(self["outside"].netns, "route add 192.0.2.0/24 via 10.244.0.101")
        self.config = self.folder / "config"
        self.config.mkdir()
        self.write(*self.base)
        self.serve("--config", self.config)

    def apply(self, *manifests):
        """Also waits until each node's firewall is as the plan that its Envoy now has."""
        super().apply(*manifests)
        for node in map(self.__getitem__, NODES):
            eventually(lambda node=node: node.follows_plan())

    def close(self):
        super().close()
        for pod in (each for each in self.workloads.values() if isinstance(each, PodOnNode)):
            pod.netns.close()

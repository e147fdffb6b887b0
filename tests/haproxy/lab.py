"""A real API server, the control plane and the agents with the manifests' rights, echo pods, and a client."""

import json
import os
import re
import socket
import uuid
from contextlib import closing
from pathlib import Path

import yaml

from controlplane.config.kubernetes.reported import ANNOTATION, PREFIX
from controlplane.providers.haproxy.store import NAMESPACE
from meshctl.demo.sandbox import HUB_V4
from tests.faults.api_relay import ApiRelay
from tests.support import ingress_cases
from tests.support.components import eventually, require
from tests.support.control_plane import MESHCTL, ControlPlane
from tests.support.mesh import XDS
from tests.support.objects import endpoint_slice, host_rule, ingress, ingress_class, manifest, path, service
from tests.support.secure_mesh import MANIFESTS, XDS_TLS, SecureMesh

CONTROLLER = "meshctl.io/haproxy"
POOL = "addresses: [10.244.9.1-10.244.9.40]"


def settings(pool):
    return manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"haproxy": pool})


def web(to="one", *paths, name="web", **spec):
    return ingress(name, host_rule("a.test", path("/", to), *paths), **spec)


def listed(*pods):
    """The Service `listed`, whose endpoints are these pods."""
    return [
        service("listed", selector=None),
        endpoint_slice("listed", "listed", [{"name": "http", "port": 9080}], [each.ip for each in pods]),
    ]


def await_condition(read, reason="Programmed", saying="", of="Programmed"):
    """Of the Ingress that `read` returns. Returns its address, if it has one."""

    def check():
        found = read()
        conditions = json.loads(found["metadata"].get("annotations", {}).get(ANNOTATION, "[]"))
        said = [(each["reason"], each["message"]) for each in conditions if each["type"] == PREFIX + of]
        assert said and said[0][0] == reason and saying in said[0][1], said
        return found

    return next((each["ip"] for each in eventually(check, 120)["status"]["loadBalancer"].get("ingress", ())), None)


class Node:
    def __init__(self, lab, number):
        self.name = f"node{number}"
        self.netns = lab.network.join(f"10.244.1.{number}", f"fd00:244::1:{number}")
        self.state, self.log = lab.folder / self.name, lab.folder / f"{self.name}.log"
        self.argv = [*MESHCTL, "haproxy", f"--node={self.name}", f"--state={self.state}"]
        self.argv += [f"--kubeconfig={lab.agents_kubeconfig}"]
        self.start()

    def start(self):
        self.agent = self.netns.spawn(self.argv, self.log)

    def stop(self):
        self.agent.terminate()
        assert self.agent.wait(30) == 0

    def holds(self, address):
        return bool(self.netns.run("ip", "address", "show", "to", address))

    def pid(self, address, program="haproxy"):
        return int((self.state / address / f"{program}.pid").read_text())

    def ask(self, address, command):
        """HAProxy's answer on the runtime socket."""
        folder = os.open((self.state / address / "haproxy.cfg").resolve().parent, os.O_PATH)
        with closing(socket.socket(socket.AF_UNIX)) as connection, connection.makefile() as answer:
            try:
                connection.connect(f"/proc/self/fd/{folder}/runtime.sock")
            finally:
                os.close(folder)
            connection.sendall(f"{command}\n".encode())
            return answer.read()

    def worker(self, address):
        return int(re.search(r"^Pid: (\d+)", self.ask(address, "show info"), re.MULTILINE)[1])

    def programs(self, address):
        """The ids of the live processes that work in this address's folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if str((process / "cwd").readlink()).removesuffix(" (deleted)") == str(self.state / address):
                    found.append(int(process.name))
            except OSError:
                continue
        return found


class Lab(SecureMesh):
    def start(self):
        require("haproxy", "keepalived")
        for number, (name, namespace) in enumerate(ingress_cases.BACKENDS.items(), 21):
            self.add(name, number, {"app": name}, namespace=namespace, proxy=None)
        self.client = self.add("client", 11, {}, dual_stack=True, proxy=None)
        ours = ingress_class(ingress_cases.CLASS, CONTROLLER)
        self.base = [*ingress_cases.services(), settings(POOL), ours]
        self.start_with(self.base, sotw=[])

    def start_control_plane(self):
        self.api.kubectl("apply", "-f", MANIFESTS / "rbac.yaml", "-f", MANIFESTS / "haproxy/haproxy.yaml")
        self.relay = ApiRelay(self.api, HUB_V4)
        self.agents_kubeconfig = self.relay.relayed(self._kubeconfig(NAMESPACE, "meshctl-haproxy"))
        self.nodes = {each.name: each for each in (Node(self, 1), Node(self, 2))}
        flags = ["--kubeconfig", self._kubeconfig("istio-system", "meshctl"), "--xds-tls", XDS_TLS]
        return ControlPlane(self.network.hub, self.folder, XDS, *flags)

    def _kubeconfig(self, namespace, account):
        return self.api.write_kubeconfig(account, self.api.kubectl("create", "token", "-n", namespace, account).strip())

    def close(self):
        if hasattr(self, "relay"):
            self.relay.close()
        super().close()

    def delete(self, *manifests):
        flags = ["--ignore-not-found", "--wait=false"]
        self.api.kubectl("delete", *flags, "-f", "-", stdin=yaml.safe_dump_all(manifests))

    def reset(self):
        """Deletes what has been applied, and puts back whatever of `base` that has changed."""
        names = set()
        if unwanted := [each for each in self._applied if each not in self.base]:
            self.delete(*unwanted)
            names = {(each["kind"], each["metadata"]["name"]) for each in unwanted}
        if changed := [each for each in self.base if (each["kind"], each["metadata"]["name"]) in names]:
            self.api.apply(*changed)
        self._applied = []

    def read(self, path):
        return json.loads(self.api.kubectl("get", "--raw", path))

    def ingress(self, name, namespace="book"):
        return self.read(f"/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses/{name}")

    def plans(self):
        return [each["metadata"]["name"] for each in self.read(f"/api/v1/namespaces/{NAMESPACE}/secrets")["items"]]

    def await_state(self, name, reason="Programmed", saying="", namespace="book", of="Programmed"):
        return await_condition(lambda: self.ingress(name, namespace), reason, saying, of)

    def serve_web(self, *others, name="web", **options):
        """Applies `web` and these, and returns its address once both nodes serve it."""
        self.apply(*others, web(name=name, **options))
        return self.await_state(name)

    def use_pool(self, pool):
        """Returns once the control plane has it, which it shows by complaining of an entry that goes with it."""
        written, marker = settings(pool), f"marker-{uuid.uuid4().hex}"
        self.apply(written | {"data": {"haproxy": pool, marker: ""} if pool else {marker: ""}})
        eventually(lambda: self.control_plane.events(field=f"data.{marker}"))

    def restart_control_plane(self, meanwhile):
        self.control_plane.process.terminate()
        self.control_plane.process.wait()
        try:
            meanwhile()
        finally:
            self.control_plane.start()
            self.control_plane.wait_until_ready()

    def pair(self, address):
        """The active node, and then the others."""

        def check():
            active = [each for each in self.nodes.values() if each.holds(address)]
            return len(active) == 1 and (*active, *(each for each in self.nodes.values() if each not in active))

        return eventually(check)

    def get(self, address, asked="/", **options):
        return self.client.get(f"http://a.test{asked}", via=address, **options)

    def await_pods(self, address, *names, asked="/"):
        eventually(lambda: self.client.pods_answering(f"http://a.test{asked}", 12, via=address) == set(names), 60)

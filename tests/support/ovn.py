"""A real OVN in a network namespace: the northbound database alone, or with one chassis and its pods."""

import contextlib
import itertools
import json
import os
import socket
import socketserver
from functools import partial
from pathlib import Path

import pytest
import yaml

from meshctl.demo.sandbox import Namespace
from meshctl.errors import CommandError
from tests.support import echo
from tests.support.components import eventually, require, require_namespaces
from tests.support.control_plane import ControlPlane
from tests.support.objects import handed_to, manifest, pod, port, service

SCHEMA = Path("/usr/share/ovn/ovn-nb.ovsschema")
NORTHBOUND = "tcp:127.0.0.1:6641"
VIP, VIP6, NODE, NODE6 = "10.96.0.10", "fd00:96::10", "192.0.2.1", "2001:db8::1"
PORTS = [port("tcp", 8080, 80, nodePort=30062), port("udp", 5353, 53, protocol="UDP", nodePort=30053)]
# Each switch has a port of the router.
_SUBNETS = {"left": ("10.244.1.", "fd00:244:1::"), "right": ("10.244.2.", "fd00:244:2::")}
_SUBNETS["outside"] = ("192.0.2.", "2001:db8::")


def settings(**changes):
    entry = {"owner": "lab", "northbound": [NORTHBOUND], "switches": ["left", "right"], "routers": ["gateway"]}
    return manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"ovn": yaml.safe_dump(entry | changes)})


def web(name="web", address=VIP, ports=PORTS, **spec):
    return handed_to("meshctl-ovn", service(name, address, ports, **{"type": "NodePort"} | spec))


def node(name, *addresses):
    listed = [{"type": "InternalIP", "address": each} for each in addresses]
    return manifest("v1", "Node", name, None, status={"addresses": listed})


def addresses(switch, number):
    return [f"{prefix}{number}" for prefix in _SUBNETS[switch]]


PLACES = {"web-1": ("left", 11), "web-2": ("left", 12), "web-3": ("right", 13), "web-4": ("right", 14)}
PODS = [pod(name, addresses(*place), {"app": "web"}) for name, place in PLACES.items()]
NODES = [node("node-a", NODE, NODE6)]


def _mac(switch, number):
    return f"02:00:00:00:{list(_SUBNETS).index(switch):02x}:{number:02x}"


class Northbound:
    """The database, with the switches and the router, and a control plane that reads `config`."""

    def __init__(self, folder):
        require("ovsdb-server", "ovsdb-tool", "ovn-nbctl")
        require_namespaces()
        self.folder, self.config, self.namespace = folder, folder / "config", Namespace()
        self.config.mkdir()
        self.processes, self.remote = {}, f"unix:{folder}/ovnnb_db.sock"
        self._folders = [f"{project}_{kind}DIR={folder}" for project in ("OVS", "OVN") for kind in ("RUN", "LOG", "DB")]

    def close(self):
        self.namespace.close()

    def run(self, *argv):
        return self.namespace.run("env", *self._folders, *map(str, argv))

    def succeeds(self, *argv):
        with contextlib.suppress(CommandError):
            self.run(*argv)
            return True
        return False

    def spawn(self, name, *argv):
        argv = ["env", *self._folders, *map(str, argv)]
        self.processes[name] = self.namespace.spawn(argv, self.folder / f"{name}.log")

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def start_database(self, name, schema, *flags):
        """On the file that it had before, if there is one."""
        if not (file := self.folder / f"{name}.db").exists():
            self.run("ovsdb-tool", "create", file, schema)
        self.spawn(name, "ovsdb-server", file, f"--remote=punix:{self.folder}/{name}.sock", *flags)
        eventually(lambda: self.succeeds("ovsdb-client", "list-dbs", f"unix:{self.folder}/{name}.sock"))

    def start(self, *flags, schema=SCHEMA):
        self.start_database("ovnnb_db", schema, *flags or ["--remote=ptcp:6641:127.0.0.1"])

    def nbctl(self, *words):
        return self.run("ovn-nbctl", "--timeout=30", f"--db={self.remote}", *words).strip()

    def add_topology(self):
        commands = ["lr-add gateway", "set Logical_Router gateway options:chassis=node-a"]
        for switch in _SUBNETS:
            link, (v4, v6) = f"{switch}-router", addresses(switch, 1)
            commands += [
                f"ls-add {switch}",
                f"lrp-add gateway to-{switch} {_mac(switch, 1)} {v4}/24 {v6}/64",
                f"lsp-add {switch} {link} -- lsp-set-type {link} router -- lsp-set-addresses {link} router",
                f"lsp-set-options {link} router-port=to-{switch}",
            ]
        self.nbctl(*" -- ".join(commands).split())

    def table(self, name):
        """Each row by its name. A set is always a list."""

        def plain(value):
            if not isinstance(value, list):
                return value
            kind, content = value
            return dict(content) if kind == "map" else [plain(each) for each in content] if kind == "set" else content

        listed = json.loads(self.nbctl("--format=json", "list", name))
        rows = [dict(zip(listed["headings"], map(plain, row), strict=True)) for row in listed["data"]]
        assert len({row["name"] for row in rows}) == len(rows)
        return {row["name"]: row for row in rows}

    def balancers(self):
        """The rows by name, each with the switches and routers that it is `on`."""
        holders = self.table("Logical_Switch") | self.table("Logical_Router")
        return {
            name: row | {"on": {holder for holder, each in holders.items() if row["_uuid"] in each["load_balancer"]}}
            for name, row in self.table("Load_Balancer").items()
        }

    def write(self, *manifests):
        (self.config / ".next").write_text(yaml.safe_dump_all(manifests))
        (self.config / ".next").replace(self.config / "all.yaml")

    def serve(self, *flags, **options):
        flags = flags or ("--config", self.config)
        self.control_plane = ControlPlane(self.namespace, self.folder, "127.0.0.1:15010", *flags, **options)

    def state(self, name="web"):
        """The last that was logged."""
        said = self.control_plane.events(message="a load balancer has a new state", object=f"Service book/{name}")
        return (said[-1]["reason"], said[-1].get("detail", "")) if said else ("", "")

    def wait_for(self, reason="Programmed", name="web"):
        """Returns the state's message."""

        def check():
            state = self.state(name)
            assert state[0] == reason, state
            return state

        return eventually(check, 60)[1]


class _Teller(socketserver.StreamRequestHandler):
    """Answers each line, or datagram, with the pod's name and the client's address."""

    def handle(self):
        for _ in self.rfile:
            self.wfile.write(f"{self.server.pod} {self.client_address[0]}\n".encode())


class _DatagramTeller(socketserver.DatagramRequestHandler):
    handle = _Teller.handle


class _DatagramServer(echo.Server, socketserver.UDPServer):
    socket_type = socket.SOCK_DGRAM
    get_request = socketserver.UDPServer.get_request
    server_activate = socketserver.UDPServer.server_activate
    shutdown_request = close_request = socketserver.UDPServer.close_request


class Chassis(Northbound):
    """Open vSwitch forwards in userspace, which needs no kernel module. `members` are the namespaces on switches."""

    def __init__(self, folder):
        require("ovs-vswitchd", "ovn-northd", "ovn-controller", "ovn-trace", "ethtool")
        if not os.access("/dev/net/tun", os.W_OK):
            pytest.skip("missing component: /dev/net/tun")
        super().__init__(folder)
        self.members, self._servers = {}, []
        self._ports = itertools.count(10_000)  # With a port used before, conntrack could take a flow for an old one.

    def close(self):
        for server in self._servers:
            server.stop()
        for member in self.members.values():
            member.close()
        super().close()

    def boot(self):
        self.start()
        self.start_database("ovnsb_db", SCHEMA.with_stem("ovn-sb"))
        self.start_database("db", "/usr/share/openvswitch/vswitch.ovsschema")
        self.add_topology()
        identity = {
            "system-id": "node-a",
            "ovn-remote": f"unix:{self.folder}/ovnsb_db.sock",
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": "127.0.0.1",
            "ovn-bridge-datapath-type": "netdev",
        }
        pairs = (f"external_ids:{key}={value}" for key, value in identity.items())
        bridge = "add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure".split()
        self.run("ovs-vsctl", "--no-wait", "init", "--", "set", "Open_vSwitch", ".", *pairs, "--", *bridge)
        self.spawn("northd", "ovn-northd")
        self.spawn("vswitchd", "ovs-vswitchd", "--disable-system")
        self.spawn("controller", "ovn-controller", "-n", "node-a")
        for name, place in PLACES.items():
            member = self.join(name, *place)
            for kind, number, handler in ((echo.Server, 80, _Teller), (_DatagramServer, 53, _DatagramTeller)):
                for address in addresses(*place):
                    self._servers.append(member.call(partial(kind, name, (address, number), handler)).start())
        self.join("client", "left", 20)
        self.join("host", "outside", 100)
        eventually(lambda: all(self.nbctl("lsp-get-up", name) == "up" for name in self.members))

    def join(self, name, switch, number):
        self.members[name] = member = Namespace()
        (v4, v6), mac = addresses(switch, number), _mac(switch, number)
        peer = f"peer name eth0 address {mac} netns {member.thread_id}"
        self.run(*f"ip link add {name} up type veth {peer}".split())
        own = ["link set eth0 up", f"address add {v4}/24 dev eth0", f"address add {v6}/64 dev eth0 nodad"]
        member.run("ip", "-batch", "-", stdin="\n".join(own))
        for router in addresses(switch, 1):
            member.run("ip", "route", "add", "default", "via", router)
        member.run("ethtool", "--offload", "eth0", "tx", "off")  # Nothing on the way would fill the checksums in.
        self.nbctl("lsp-add", switch, name, "--", "lsp-set-addresses", name, f"{mac} {v4} {v6}")
        self.run(
            *f"ovs-vsctl --no-wait add-port br-int {name} -- set Interface {name} external_ids:iface-id={name}".split()
        )
        return member

    def connect(self, caller, address, number, kind=socket.SOCK_STREAM, source=None):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        connection = self.members[caller].call(lambda: socket.socket(family, kind))
        try:
            connection.settimeout(5)
            connection.bind((source or "", next(self._ports)))
            connection.connect((address, number))
        except OSError:
            connection.close()
            raise
        return connection

    def call(self, *arguments, **options):
        with self.connect(*arguments, **options) as connection:
            return ask(connection)

    def answers(self, *arguments, count=100, **options):
        """Of that many connections, which is enough for each of four pods to get some."""
        return {self.call(*arguments, **options) for _ in range(count)}


def ask(connection):
    """The pod that answers, and the source address that it sees."""
    connection.send(b"who?\n")
    return tuple(connection.recv(100).decode().split())

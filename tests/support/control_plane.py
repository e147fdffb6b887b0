"""`meshctl serve` as a process, and ways to look at it from outside."""

import http.client
import json
import socket
import subprocess
import sys

from tests.support.components import eventually

MESHCTL = (sys.executable, "-m", "meshctl")


def http_get(namespace, address, path, method="GET"):
    connection = http.client.HTTPConnection(*address, timeout=20)
    try:
        namespace.call(connection.connect)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class ControlPlane:
    def __init__(self, namespace, folder, xds, *flags, monitoring=15014, program=MESHCTL):
        self.namespace = namespace
        self.xds = xds
        self.log = folder / "meshctl.log"
        self.flags = [*map(str, flags), "--xds-plaintext", xds, "--monitoring", f"127.0.0.1:{monitoring}"]
        self.monitoring, self.program = monitoring, program
        self.start()

    def start(self):
        self.process = self.namespace.spawn([*self.program, "serve", *self.flags], self.log, cwd=self.log.parent)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        if self.process.poll() is not None:
            raise RuntimeError(f"meshctl serve has exited: {self.log.read_text()}")
        return http_get(self.namespace, ("127.0.0.1", self.monitoring), path)

    def wait_until_ready(self):
        eventually(lambda: self.get("/ready")[0] == 200, 60)

    def metric(self, name):
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def events(self, **fields):
        """The log lines that have these fields."""
        whole_lines = self.log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if fields.items() <= event.items()]

    def proxy_status(self, *flags):
        return self.namespace.run(*MESHCTL, "proxy-status", "--xds-address", self.xds, *flags)

    def states(self):
        proxies = json.loads(self.proxy_status("-o", "json"))["proxies"]
        return {proxy["name"]: {each["type"]: each["state"] for each in proxy["types"]} for proxy in proxies}

    def wait_until_synced(self, names):
        def check():
            assert self.metric("meshctl_held_edits") == 0
            states = self.states()
            assert states.keys() >= set(names)
            assert {state for name in names for state in states[name].values()} <= {"SYNCED", "NOT_SUBSCRIBED"}, states
            return True

        eventually(check, 60)


class Host:
    """What a `Namespace` does, in the machine's own network."""

    def call(self, function):
        return function()

    def run(self, *argv, stdin=None):
        return subprocess.run(argv, input=stdin, capture_output=True, text=True, check=True).stdout

    def spawn(self, argv, log, **options):
        with log.open("ab") as output:
            return subprocess.Popen(argv, stdout=output, stderr=output, **options)


def on_loopback(folder, *flags, **options):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        xds, monitoring = first.getsockname()[1], second.getsockname()[1]
    return ControlPlane(Host(), folder, f"127.0.0.1:{xds}", *flags, monitoring=monitoring, **options)

"""A real gateway, started as its Deployment says, under floods from a network namespace of the lab."""

import collections
import contextlib
import http.client
import json
import re
import resource
import select
import socket
import socketserver
import sys
from pathlib import Path

import h2.config
import h2.connection
import h2.events
import pytest

from meshctl.install.chart import render
from tests.support import certificates, edge
from tests.support.components import eventually
from tests.support.control_plane import MESHCTL, http_get
from tests.support.kubelet_arguments import expanded_arguments
from tests.support.mesh import XDS, BookMesh
from tests.support.objects import gateway, manifest, port, route, server, service, virtual_service

pytestmark = pytest.mark.slow

MIB = 2**20
MEMORY_LIMIT = 128 * MIB
CONNECTION_LIMIT = 4096  # What that much memory gets.
HTTP = 8080
DOWNLOAD = 2 * MIB
SLOW_DOWNLOAD = b"GET /download HTTP/1.1\r\nhost: app.test\r\n\r\n"


class Download(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(65536)
        self.request.sendall(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")
        for _ in range(256):
            self.request.sendall(bytes(65536))


class Download2(socketserver.BaseRequestHandler):
    """Sends each HTTP/2 stream `DOWNLOAD` bytes, as fast as its window allows."""

    def handle(self):
        session, left = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False)), {}
        session.initiate_connection()
        while data := self.request.recv(65536):
            for event in session.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    session.send_headers(event.stream_id, [(":status", "200")])
                    left[event.stream_id] = DOWNLOAD
                elif isinstance(event, h2.events.StreamReset):
                    left.pop(event.stream_id, None)
            for stream in left:
                while left[stream] and (size := min(left[stream], session.local_flow_control_window(stream), 16384)):
                    left[stream] -= size
                    session.send_data(stream, bytes(size), end_stream=not left[stream])
            self.request.sendall(session.data_to_send())


class EdgeMesh(BookMesh):
    def start(self):
        app = self.add("app", 21, {"app": "app"}, proxy=None)
        app.listen(7001, Download)
        app.listen(7002, Download2)
        front = self.add("gateway", 61, {"istio": "ingressgateway"}, namespace="istio-system", proxy="gateway")
        front.start_envoy = lambda *_: self.start_gateway(front)
        self.add("outside", 71, {}, namespace=None, proxy=None)
        rules = [
            route("app", port=number, match=[{"uri": {"prefix": prefix}}])
            for prefix, number in (("/download2", 7002), ("/download", 7001), ("/", 9080))
        ]
        secure = edge.https("*", **edge.in_files(certificates.make(self.folder, "app.test")))
        self.base = [
            app.manifest(),
            front.manifest(),
            service("app", "10.96.0.20", [port("http", 9080), port("http-big", 7001), port("http2", 7002)]),
            gateway("front", server("*", number=HTTP), secure),
            virtual_service("app", *rules, hosts=["*"], gateways=["front"]),
        ]
        self.config = self.folder / "config"
        self.config.mkdir()
        self.write(*self.base)
        self.serve("--config", self.config)

    def start_gateway(self, front):
        [pod] = (
            each["spec"]["template"]
            for each in render()
            if (each["kind"], each["metadata"]["name"]) == ("Deployment", "istio-ingressgateway")
        )
        [init], [envoy] = pod["spec"]["initContainers"], pod["spec"]["containers"]
        envoy["resources"]["limits"]["memory"] = MEMORY_LIMIT
        # The lab has no CA, so it uses the plaintext port.
        flags = re.sub(r"--xds-\S+ \S+", "", " ".join(expanded_arguments(init, pod, POD_IPS=front.ip))).split()
        flags += [f"--xds-address={XDS}", "--pod=gateway", "-n=istio-system"]

        def here(arguments):
            return [each.replace("/var/run/meshctl/proxy", str(self.folder)) for each in arguments]

        front.netns.run(*MESHCTL, *here(flags))
        front.envoy = front.netns.spawn([*envoy["command"], *here(envoy["args"])], self.folder / "envoy.log")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    _, most_files = before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.closing(EdgeMesh(tmp_path_factory.mktemp("limits"))) as mesh:
        mesh.start()
        yield mesh
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def with_limits(lab, **limits):
    lab.apply(
        manifest("v1", "ConfigMap", "meshctl", "istio-system", data={"mesh": json.dumps({"gatewayLimits": limits})})
    )


def is_served(lab):
    return lab["outside"].get("http://app.test/", via="gateway", port=HTTP).pod == "app"


def websocket(lab):
    connection = lab["outside"].connect("gateway", HTTP)
    connection.sendall(b"GET / HTTP/1.1\r\nhost: app.test\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
    assert connection.recv(65536).startswith(b"HTTP/1.1 101")
    return connection


def echoes(connection):
    connection.sendall(b"hello\n")
    return connection.recv(100) == b"hello\n"


def is_closed(connection):
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


@contextlib.contextmanager
def flood(lab, count, opening=b"", port=HTTP):
    """Connections that send `opening` and never read. The gateway may close any of them at any time."""
    with contextlib.ExitStack() as stack:
        connections = lab["outside"].netns.call(lambda: [stack.enter_context(socket.socket()) for _ in range(count)])
        for connection in connections:
            connection.settimeout(20)
            with contextlib.suppress(ConnectionError):
                connection.connect((lab["gateway"].ip, port))
                connection.sendall(opening)
        yield connections


def unread_http2_downloads(count):
    session = h2.connection.H2Connection()
    session.initiate_connection()
    request = [(":method", "GET"), (":scheme", "http"), (":authority", "app.test"), (":path", "/download2")]
    for _ in range(count):
        session.send_headers(session.get_next_available_stream_id(), request, end_stream=True)
    return session.data_to_send()


def settled(measure):
    """The value, once it has not changed in ten readings."""
    readings = []
    eventually(lambda: readings.append(measure()) or readings[-10:].count(readings[-1]) == 10, 60)
    return readings[-1]


def received_from_upstream(lab):
    return sum(lab["gateway"].stats("outbound.*upstream_cx_rx_bytes_total").values())


def assert_healthy(lab, name):
    """Envoy's peak resident memory and what the kernel now holds for its sockets fit the limit, and it says so."""
    front = lab["gateway"]
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{front.envoy.pid}/status").read_text()))
    resident = (int(status["VmHWM"]) - int(status["RssFile"])) * 1024  # The kernel can drop the binary's pages.
    queues = re.findall(r"skmem:\(r(\d+),.*?,w(\d+)", front.netns.run("ss", "--tcp", "--memory", "--numeric"))
    in_sockets = sum(int(size) for pair in queues for size in pair)
    print(f"{name}: peak resident {resident // MIB} MiB, sockets {in_sockets // MIB} MiB", file=sys.stderr)
    assert resident + in_sockets < MEMORY_LIMIT
    assert http_get(lab["outside"].netns, (front.ip, 15021), "/healthz/ready")[0] == 200
    assert "envoy_overload_" in http_get(lab["outside"].netns, (front.ip, 15090), "/stats/prometheus")[1]


@pytest.fixture
def quiet_websocket(lab):
    """It is silent throughout the test, and must still work afterwards."""
    lab.apply()
    eventually(lambda: is_served(lab))
    Path(f"/proc/{lab['gateway'].envoy.pid}/clear_refs").write_text("5")  # Starts the peak afresh.
    with websocket(lab) as connection:
        yield connection
        eventually(lambda: is_served(lab))
        assert echoes(connection)


def test_idle_connections_beyond_the_limit_make_room_for_requests(lab, quiet_websocket):
    with flood(lab, CONNECTION_LIMIT + 2000) as connections:
        assert_healthy(lab, "idle")
        assert echoes(quiet_websocket)
        eventually(lambda: sum(not is_closed(each) for each in connections) < CONNECTION_LIMIT * 0.9)
        eventually(lambda: is_served(lab))


def test_headers_that_never_end_stay_inside_the_memory_limit(lab, quiet_websocket):
    with flood(lab, 4000, b"GET / HTTP/1.1\r\nhost: app.test\r\nx-long: " + b"a" * 50_000) as connections:
        assert_healthy(lab, "slow headers")
        eventually(lambda: all(map(is_closed, connections)))
        eventually(lambda: is_served(lab))
        assert_healthy(lab, "slow headers")


@pytest.mark.parametrize(
    ("count", "opening"),
    [(100, SLOW_DOWNLOAD), (2, unread_http2_downloads(50))],
    ids=["http1", "http2"],
)
def test_clients_that_do_not_read_hold_little_and_hold_up_no_other(lab, quiet_websocket, count, opening):
    before = received_from_upstream(lab)
    with flood(lab, count, opening):
        eventually(lambda: received_from_upstream(lab) > before + MIB)
        settled(lambda: received_from_upstream(lab))
        assert_healthy(lab, "slow readers")
        assert len(lab["outside"].get("http://app.test/download2", via="gateway", port=HTTP).body) == DOWNLOAD


def test_more_of_them_than_fit_are_turned_away(lab, quiet_websocket):
    answers = collections.Counter()
    with flood(lab, 1000) as connections:
        for connection in connections:
            with contextlib.suppress(ConnectionError):
                connection.sendall(SLOW_DOWNLOAD)
                answers[connection.recv(12)] += 1
        settled(lambda: received_from_upstream(lab))
        assert_healthy(lab, "too many slow readers")
        assert 100 < answers[b"HTTP/1.1 200"] < 1000
        assert echoes(quiet_websocket)


def test_the_timeouts_follow_the_settings_and_spare_what_is_under_way(lab):
    def closing(opening, port=HTTP):
        with flood(lab, 1, opening, port) as [connection]:
            eventually(lambda: is_closed(connection))

    timeouts = dict.fromkeys(("handshakeTimeout", "requestHeadersTimeout", "idleTimeout", "sendTimeout"), "1s")
    with_limits(lab, **timeouts, http2MaxConcurrentStreams=7)
    eventually(lambda: is_served(lab))
    with websocket(lab) as quiet, contextlib.closing(http.client.HTTPConnection("app.test")) as upload:
        upload.sock = lab["outside"].connect("gateway", HTTP)
        upload.request("POST", "/", b"a", {"content-length": str(4 * MIB)})
        closing(b"")
        closing(b"GET / HTTP/1.1\r\n")
        closing(b"\x16\x03", edge.PORT)
        assert echoes(quiet)
        upload.send(bytes(4 * MIB - 1))
        assert upload.getresponse().status == 200
        with flood(lab, 1, SLOW_DOWNLOAD) as [stalled]:
            assert stalled.recv(12) == b"HTTP/1.1 200"
            eventually(lambda: not any(lab["gateway"].stats("7001.*upstream_rq_active").values()))
        assert echoes(quiet)
    with flood(lab, 1, unread_http2_downloads(0)) as [connection]:
        session = h2.connection.H2Connection()
        session.initiate_connection()
        session.receive_data(connection.recv(65536))
        assert (session.remote_settings.max_concurrent_streams, session.remote_settings.initial_window_size) == (
            7,
            65536,
        )

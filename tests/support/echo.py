"""The application in every pod. It says who it is and what it received."""

import base64
import collections
import contextlib
import hashlib
import json
import socket
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import h2.config
import h2.connection
import h2.events

deliveries = collections.defaultdict(list)  # The pods that received each x-test-id, in order.


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, pod, address, handler, tls=None):
        self.pod = pod
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, *_):
        """Proxies hang up mid-request in many tests, on purpose."""

    def identity(self):
        return {"pod": self.pod, "port": self.server_address[1]}

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def stop(self):
        self.shutdown()
        self.server_close()


class Http1(BaseHTTPRequestHandler):
    """Obeys `status=N`, `delay=SECONDS` and `hang-up=1` in the query; `only=POD` and `times=N` limit them."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        if self.headers.get("upgrade") == "websocket":
            return self.echo_after_upgrade()
        self.rfile.read(int(self.headers.get("content-length", 0)))
        query = dict(parse_qsl(urlsplit(self.path).query))
        tries = deliveries[self.headers.get("x-test-id")]
        tries.append(self.server.pod)
        obeys = query.get("only", self.server.pod) == self.server.pod and len(tries) <= float(query.get("times", "inf"))
        time.sleep(float(query.get("delay", 0)) if obeys else 0)
        if obeys and "hang-up" in query:
            self.close_connection = True
            return None
        seen = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
        report = {**self.server.identity(), "path": self.path, "seen": seen, "peer": self.client_address}
        body = json.dumps(report).encode()
        self.send_response(int(query.get("status", 200)) if obeys else 200)
        self.send_header("x-app", self.server.pod)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    do_GET = do_POST = answer

    def echo_after_upgrade(self):
        self.send_response(101)
        self.send_header("connection", "upgrade")
        self.send_header("upgrade", "websocket")
        if key := self.headers.get("sec-websocket-key"):
            digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            self.send_header("sec-websocket-accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        for line in self.rfile:
            self.wfile.write(line)

    def log_message(self, *_):
        """Stay quiet."""


class Http2(socketserver.BaseRequestHandler):
    """Speaks nothing but HTTP/2, and frames its answer as gRPC if it is called that way."""

    def handle(self):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        is_grpc = {}
        while data := self.request.recv(65536):
            for event in connection.receive_data(data):
                self.take(event)
                if isinstance(event, h2.events.DataReceived):
                    connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if isinstance(event, h2.events.RequestReceived):
                    is_grpc[event.stream_id] = (b"content-type", b"application/grpc") in event.headers
                elif isinstance(event, h2.events.StreamEnded):
                    self.answer(connection, event.stream_id, is_grpc.pop(event.stream_id))
            self.request.sendall(connection.data_to_send())

    def take(self, event):
        """For a subclass that wants to see what arrives."""

    def answer(self, connection, stream, is_grpc):
        body = json.dumps(self.server.identity()).encode()
        if is_grpc:
            connection.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
            connection.send_data(stream, len(body).to_bytes(5) + body)
            connection.send_headers(stream, [("grpc-status", "0")], end_stream=True)
        else:
            connection.send_headers(stream, [(":status", "200"), ("x-app", self.server.pod)])
            connection.send_data(stream, body, end_stream=True)


class Greeter(socketserver.StreamRequestHandler):
    """Speaks first, as MySQL and SMTP servers do, and then echoes."""

    def handle(self):
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(self.server.identity()).encode() + b"\n")
            for line in self.rfile:
                self.wfile.write(line)

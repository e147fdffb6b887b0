"""ext_authz servers. Both let through a request with `x-pass: yes`."""

import socketserver
from http.server import BaseHTTPRequestHandler

import h2.config
import h2.connection
import h2.events
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest, CheckResponse

_PERMISSION_DENIED = 7


class HttpAuthorizer(BaseHTTPRequestHandler):
    """Reports the path and the header `x-added` that it was asked with."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200 if self.headers.get("x-pass") == "yes" else 401)
        self.send_header("x-asked", f"{self.path} {self.headers.get('x-added')}")
        self.send_header("x-private", "1")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        """Stay quiet."""


class GrpcAuthorizer(socketserver.BaseRequestHandler):
    """Also lets through TCP connections from `trusted_address`."""

    trusted_address = "10.244.0.51"

    def handle(self):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        bodies = {}
        while data := self.request.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    bodies[event.stream_id] = bodies.get(event.stream_id, b"") + event.data
                    connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    self.answer(connection, event.stream_id, CheckRequest.FromString(bodies.pop(event.stream_id)[5:]))
            self.request.sendall(connection.data_to_send())

    def answer(self, connection, stream, request):
        if request.attributes.HasField("request"):
            passes = request.attributes.request.http.headers.get("x-pass") == "yes"
        else:
            passes = request.attributes.source.address.socket_address.address == self.trusted_address
        body = CheckResponse(status={"code": 0 if passes else _PERMISSION_DENIED}).SerializeToString()
        connection.send_headers(stream, [(":status", "200"), ("content-type", "application/grpc")])
        connection.send_data(stream, len(body).to_bytes(5) + body)
        connection.send_headers(stream, [("grpc-status", "0")], end_stream=True)

"""The server that a trace assumes: it speaks whatever it is spoken to in, answers 200, and says what it received."""

import json
import re
import socket
import socketserver

import h2.config
import h2.connection
import h2.events

TLS_HANDSHAKE = b"\x16"
NOT_HTTP = b"\0 neither HTTP nor TLS\n"


def any_protocol(tls):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connection = self.request
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            address = connection.getsockname()[0].removeprefix("::ffff:")
            identity = {**self.server.identity(), "address": address}
            if connection.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                connection = tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as reader:
                opening = reader.peek()
                if opening.startswith(b"PRI "):
                    _speak_http2(connection, reader, identity)
                elif re.match(rb"[-A-Z]+ ", opening):
                    _speak_http1(connection, reader, identity)
                elif opening == NOT_HTTP:
                    connection.sendall(json.dumps(identity).encode() + b"\n")

    return Handler


def _report(identity, path, authority, headers):
    """In a header, so that a HEAD request gets it too."""
    certificates = headers.get("x-forwarded-client-cert", "")
    return json.dumps({**identity, "path": path, "authority": authority, "certificates": certificates})


def _speak_http1(connection, reader, identity):
    while line := reader.readline():
        fields = (each.decode().partition(":") for each in iter(lambda: reader.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in fields}
        report = _report(
            identity,
            line.decode(errors="surrogateescape").partition(" ")[2].rpartition(" ")[0],
            headers["host"],
            headers,
        )
        connection.sendall(f"HTTP/1.1 200 OK\r\nx-report: {report}\r\ncontent-length: 0\r\n\r\n".encode())


def _speak_http2(connection, reader, identity):
    session = h2.connection.H2Connection(
        h2.config.H2Configuration(client_side=False, header_encoding="utf-8", validate_inbound_headers=False)
    )
    session.initiate_connection()
    while data := reader.read1():
        for event in session.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                headers = dict(event.headers)
                report = _report(identity, headers[":path"], headers[":authority"], headers)
                session.send_headers(event.stream_id, [(":status", "200"), ("x-report", report)], end_stream=True)
        connection.sendall(session.data_to_send())

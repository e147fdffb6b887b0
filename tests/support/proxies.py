"""A SOCKS5 or HTTP proxy on loopback, as a kubeconfig's proxy-url names one. It connects only to loopback."""

import base64
import contextlib
import socket
import socketserver
import sys
import threading

from meshctl.cli import main


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with contextlib.suppress(OSError, IndexError):
            if asked := self._socks() if self.rfile.read(1) == b"\5" else self._http():
                host, port, agreement = asked
                self.server.asked_for.append(host)
                with socket.create_connection(("127.0.0.1", port)) as upstream:
                    self.wfile.write(agreement)
                    threading.Thread(target=_copy, args=(upstream, self.request), daemon=True).start()
                    _copy(self.request, upstream)

    def _counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def _socks(self):
        self._counted()
        self.wfile.write(b"\5\2" if self.server.login else b"\5\0")
        if self.server.login:
            self.rfile.read(1)
            is_known = b"%s:%s" % (self._counted(), self._counted()) == self.server.login
            self.wfile.write(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return None
        host = self._counted().decode() if self.rfile.read(4)[3] == 3 else socket.inet_ntoa(self.rfile.read(4))
        return host, int.from_bytes(self.rfile.read(2)), b"\5\0\0\1" + bytes(6)

    def _http(self):
        request = b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b""))
        if base64.b64encode(self.server.login) not in request:
            self.wfile.write(b"HTTP/1.1 407 Who is it\r\nContent-Length: 0\r\n\r\n")
            return None
        host, port = request.split()[1].decode().split(":")
        return host, int(port), b"HTTP/1.1 200 OK\r\n\r\n"


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def proxy(login=b"", port=0):
    """Yields a server with the `port` that it has, and the hosts that it was `asked_for`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), _Tunnel) as server:
        server.daemon_threads, server.login, server.asked_for, server.port = True, login, [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_through_socks():
    """Runs this process's arguments as a meshctl command, beside a proxy on port 1080."""
    with proxy(port=1080) as server:
        main(sys.argv[1:])
    print(len(server.asked_for), "connections", file=sys.stderr)

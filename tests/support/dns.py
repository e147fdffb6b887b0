"""A slow DNS server inside a pod's own namespace, at the address where its Envoy looks for one."""

import contextlib
import re
import socket
import socketserver
import struct
import threading
import time
from pathlib import Path

_TYPE_A = b"\0\1"


@contextlib.contextmanager
def name_server(workload, addresses, delay):
    """A name whose address is None is never answered. One that is not listed does not exist."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode().lower())
                at += size + 1
            name, answer = ".".join(labels), b""
            if addresses.get(name, "") is None:
                return
            if name in addresses and query[at + 1 : at + 3] == _TYPE_A:
                time.sleep(delay)
                answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(addresses[name])
            header = struct.pack("!HHHHH", 0x8180 if name in addresses else 0x8183, 1, bool(answer), 0, 0)
            channel.sendto(query[:2] + header + query[12 : at + 5] + answer, self.client_address)

    listed = re.findall(r"^nameserver\s+([0-9.]+)\s*$", Path("/etc/resolv.conf").read_text(), re.MULTILINE)
    address = next(iter(listed), "127.0.0.1")
    workload.netns.run("ip", "address", "replace", f"{address}/32", "dev", "lo")
    with workload.netns.call(lambda: socketserver.ThreadingUDPServer((address, 53), Handler)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

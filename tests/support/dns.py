"""A slow DNS server inside a pod's own namespace, at the address where its Envoy looks for one."""

import contextlib
import ipaddress
import re
import socketserver
import struct
import threading
import time
from pathlib import Path

_TYPES = {4: b"\0\1", 6: b"\0\x1c"}


@contextlib.contextmanager
def name_server(workload, addresses, delay, address=None):
    """A name has an address, or several with spaces between. None is never answered. Others do not exist."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode().lower())
                at += size + 1
            name, kind = ".".join(labels), query[at + 1 : at + 3]
            if addresses.get(name, "") is None:
                return
            known = map(ipaddress.ip_address, addresses.get(name, "").split())
            found = [each.packed for each in known if _TYPES[each.version] == kind]
            time.sleep(delay if found else 0)
            answer = b"".join(struct.pack("!H2sHIH", 0xC00C, kind, 1, 60, len(each)) + each for each in found)
            header = struct.pack("!HHHHH", 0x8180 if name in addresses else 0x8183, 1, len(found), 0, 0)
            channel.sendto(query[:2] + header + query[12 : at + 5] + answer, self.client_address)

    listed = re.findall(r"^nameserver\s+([0-9.]+)\s*$", Path("/etc/resolv.conf").read_text(), re.MULTILINE)
    if address is None:
        address = next(iter(listed), "127.0.0.1")
        workload.netns.run("ip", "address", "replace", f"{address}/32", "dev", "lo")
    with workload.netns.call(lambda: socketserver.ThreadingUDPServer((address, 53), Handler)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

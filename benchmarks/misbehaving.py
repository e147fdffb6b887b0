"""Proxies that never read, never acknowledge, reject everything or reconnect in a loop. A process of their own keeps
them from slowing the proxies that are timed.
"""

import uvloop

from tests.faults import clients

OF_EACH_KIND = 5

if __name__ == "__main__":
    bad = [kind(f"{kind.__name__.lower()}-{n}") for kind in clients.MISBEHAVING for n in range(OF_EACH_KIND)]
    uvloop.run(clients.run_all(bad, "127.0.0.1"))

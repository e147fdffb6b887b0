"""Which Services a sidecar on demand may call at their cluster IP while the control plane is down."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import ECDS
from tests.support.compiled import Compiled
from tests.support.findings import SIDECAR
from tests.support.objects import pod, service

CLIENT = Proxy("client", "book", ("10.244.0.11",), is_authenticated=True)
PLAIN = pod("plain", "10.244.0.21", {"app": "a"})
MESHED = pod("meshed", "10.244.0.22", {"app": "a", **SIDECAR})


@pytest.mark.parametrize(
    ("pods", "line"),
    [
        ([PLAIN], "f a.book 10.96.0.1 "),
        ([MESHED], "f a.book 10.96.0.1 spiffe://cluster.local/ns/book/sa/default"),
        ([PLAIN, MESHED], "s a.book 10.96.0.1"),
        ([], "s a.book 10.96.0.1"),
    ],
)
def test_it_must_be_known_whether_the_pods_take_mutual_tls(pods, line):
    snapshot = Compiled(service("a", "10.96.0.1"), *pods).on_demand(CLIENT, [])
    assert f"\n{line}\n".encode() in snapshot[ECDS].get("known-hosts|9080").content(ECDS)

"""`v1` Endpoints in files, as Kubernetes would mirror them."""

import pytest

from tests.support.compiled import Compiled, parsed
from tests.support.objects import manifest, port, service

PORTS = [port("tcp", 5432), port("tcp-admin", 9000)]
DB = service("db", "10.96.0.9", PORTS, selector=None)


def subset(*addresses, ports=PORTS[:1], **more):
    return {"addresses": [{"ip": address} for address in addresses], "ports": ports, **more}


def endpoints(*subsets, **more):
    return manifest("v1", "Endpoints", "db", subsets=list(subsets), **more)


def behind(mesh, number=5432):
    return sorted(mesh.endpoints(f"outbound|{number}||db.book.svc.cluster.local"))


def test_each_subset_serves_its_own_ports_while_it_is_ready():
    first = subset("192.0.2.1", notReadyAddresses=[{"ip": "192.0.2.2"}])
    mesh = Compiled(DB, endpoints(first, subset("192.0.2.3", ports=[port("tcp", 6432), PORTS[1]])))
    assert (behind(mesh), behind(mesh, 9000)) == (["192.0.2.1:5432", "192.0.2.3:6432"], ["192.0.2.3:9000"])
    mesh.apply(delete=[endpoints()])
    assert behind(mesh) == []


@pytest.mark.parametrize(
    ("written", "labels"),
    [(service("db", "10.96.0.9", PORTS), None), (DB, {"endpointslice.kubernetes.io/skip-mirror": "true"})],
    ids=["selector", "skip-mirror"],
)
def test_what_kubernetes_does_not_mirror(written, labels):
    assert behind(Compiled(written, endpoints(subset("192.0.2.1"), labels=labels))) == []


def test_a_mistake_costs_only_its_address():
    written = endpoints(subset("db.example.com", "192.0.2.1"))
    assert [found.field for found in parsed(written).diagnostics] == ["subsets[0].addresses[0].ip"]
    assert behind(Compiled(DB, written)) == ["192.0.2.1:5432"]

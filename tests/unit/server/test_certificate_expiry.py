"""Certificates that expire while the server runs."""

import asyncio
from types import SimpleNamespace

import pytest

from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.server import committer
from tests.support.compiled import Compiled, parsed
from tests.support.expired import certificate_until, start_of
from tests.support.findings import BASE
from tests.support.objects import (
    destination_rule,
    gateway,
    host_rule,
    ingress,
    ingress_class,
    istio,
    path,
    secret,
    server,
    service_entry,
)

TLS = {"mode": "SIMPLE", "credentialName": "cert"}
HTTPS = gateway("secure", server("*", number=443, protocol="HTTPS", tls=TLS))
USERS = {
    "servers[0].tls.credentialName": [HTTPS],
    "ingress[0].tls": [istio("Sidecar", "own", ingress=[{"port": {"number": 8000, "protocol": "HTTPS"}, "tls": TLS}])],
    "trafficPolicy.tls": [
        service_entry("api", "api.test", resolution="DNS"),
        destination_rule(
            "api",
            host="api.test",
            trafficPolicy={"tls": TLS | {"mode": "MUTUAL"}},
            workloadSelector={"matchLabels": {"app": "a"}},
        ),
    ],
    "tls[0].secretName": [
        ingress_class("mesh", "meshctl.io/envoy"),
        ingress("shop", host_rule("shop.test", path("/", "web")), tls=[{"hosts": ["shop.test"], "secretName": "cert"}]),
    ],
}


def certificates(year):
    return [secret("cert", certificate_until(year), namespace) for namespace in ("book", "istio-system")]


@pytest.mark.parametrize(("field", "objects"), USERS.items(), ids=USERS)
def test_a_certificate_is_reported_from_its_expiry_until_it_is_renewed(field, objects):
    compiled = Compiled(*BASE, *objects, *certificates(2030))
    compiler, end = compiled.compiler, start_of(2030).timestamp()
    for now in (end - 60, end):
        assert not compiler.stage_time(now)
        assert compiler.commit().appeared == []
    assert compiler.stage_time(end + 1)
    [(found, _, _)] = compiler.commit().appeared
    assert (found.code, found.field) == ("ExpiredCertificate", f"spec.{field}")
    assert "2030-01-01 00:00 UTC" in found.message
    assert not compiler.stage_time(end + 60)
    assert [located.diagnostic for located in compiled.apply(*certificates(2031)).cleared] == [found]


def test_the_server_notices_with_no_change_to_any_object(monkeypatch):
    async def run():
        years = iter([2029, 2029])
        monkeypatch.setattr(committer, "CLOCK_SECONDS", 0)
        monkeypatch.setattr(committer, "time", SimpleNamespace(time=lambda: start_of(next(years, 2031)).timestamp()))
        driver, commits = committer.Committer(CompilerSettings(True)), asyncio.Queue()
        driver.on_commit = commits.put_nowait
        driver.publish({each.key: each for each in map(parsed, [*BASE, HTTPS, *certificates(2030)])})
        driver.open()
        return [[located.diagnostic.code for located in (await commits.get()).appeared] for _ in range(2)]

    assert asyncio.run(run()) == [[], ["ExpiredCertificate"]]

"""Sharing config between scopes changes nothing that a sidecar is sent."""

import pytest

from controlplane.model.proxy import Scope
from controlplane.pipeline import outbound
from controlplane.translate.proxies.sidecar import listener_scope
from controlplane.xds.resources import RDS, SDS
from tests.support import objects
from tests.support.compiled import Compiled, contents
from tests.support.field_values import Files
from tests.support.teams import SIDECARS, teams_mesh


def sent(manifests):
    compiled = Compiled(*manifests)
    return {
        (proxy, kind, name): view.get(name).content(kind)
        for proxy in SIDECARS
        for kind, view in compiled.snapshot(proxy).items()
        for name in view.names()
    }


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.slow)])
def test_each_sidecar_gets_what_a_compile_for_it_alone_gives(seeds, tmp_path, monkeypatch):
    files = Files(tmp_path)
    for seed in seeds:
        manifests = teams_mesh(seed, files)
        shared = sent(manifests)
        with monkeypatch.context() as patch:
            patch.setattr(Scope, "is_set_apart", False)
            for module in (outbound, listener_scope):
                patch.setattr(module, "wider_scopes", lambda scope: [scope])
            alone = sent(manifests)
        assert [place for place, content in alone.items() if shared.get(place) != content] == [], seed
        # A proxy is sent only the secrets that it asks for.
        assert [place for place in shared.keys() - alone.keys() if place[1] is not SDS] == [], seed


def test_an_edit_may_give_a_scope_a_port_that_the_one_it_shared_listeners_with_lacks():
    alias = objects.external_name("mail", "mail.example.com", namespace="other")
    rule = objects.destination_rule("mail", host="mail.example.com", exportTo=["."])
    private = objects.service_entry("mail", "mail.example.com", endpoints=["192.0.2.1"], exportTo=["."])
    live = Compiled(alias, rule)
    assert "80" not in live.names(RDS)

    live.apply(private)

    assert live.host("mail.other.svc.cluster.local:80", "80")
    assert contents(live.snapshot()) == contents(Compiled(alias, rule, private).snapshot())

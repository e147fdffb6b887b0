"""`meshctl-ovn`'s settings, and what is said of a Service before any database is asked."""

import pytest
import yaml

from controlplane.providers.ovn.provider import credentials, ovn_settings
from controlplane.xds.resources import CDS
from meshctl.cli import main
from tests.support import certificates
from tests.support.compiled import Compiled
from tests.support.objects import secret
from tests.support.ovn import settings, web


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"owner": None}, ".owner"),
        ({"owner": "a/b"}, ".owner"),
        ({"northbound": []}, ".northbound"),
        ({"northbound": ["db.test:6641"]}, ".northbound[0]"),
        ({"northbound": ["ptcp:db.test:6641"]}, ".northbound[0]"),
        ({"northbound": ["tcp:db.test:66410"]}, ".northbound[0]"),
        ({"northbound": ["unix:/a,tcp:db.test:6641"]}, ".northbound[0]"),
        ({"northbound": ["ssl:db.test:6641"]}, ".tlsSecret"),
        ({"tlsSecret": "ovn"}, ".tlsSecret"),
        ({"switches": ["left", 7]}, ".switches[1]"),
        ({"switches": [], "routers": []}, ""),
        ({"routers": None, "ruoters": ["gateway"]}, ""),
    ],
)
def test_one_mistake_voids_all_the_settings(changes, field):
    compiled = Compiled(settings(**changes))
    assert ("InvalidField", f"data.ovn{field}") in compiled.problems()
    assert f"data.ovn{field}" in ovn_settings(compiled.compiler.db)


def test_text_that_is_not_yaml_costs_the_mesh_none_of_its_settings():
    compiled = Compiled(settings() | {"data": {"ovn": "owner: [", "mesh": "clusterDomain: corp"}}, web())
    assert compiled.problems() == [("InvalidField", "data.ovn")]
    assert "data.ovn: line" in ovn_settings(compiled.compiler.db)
    assert any(name.endswith("web.book.svc.corp") for name in compiled.names(CDS))


def test_addresses_get_one_spelling():
    compiled = Compiled(settings(northbound=["tcp:[FD00:0::1]:06641", "tcp:db.test:6641", "unix:/run/nb.sock"]))
    assert ovn_settings(compiled.compiler.db).northbound == (
        "tcp:[fd00::1]:6641",
        "tcp:db.test:6641",
        "unix:/run/nb.sock",
    )


def test_a_mistake_is_shown_at_its_line(tmp_path, capsys):
    written = yaml.safe_dump(settings() | {"data": None}, sort_keys=False).removesuffix(" null\n")
    text = f"{written}\n  ovn: |\n    owner: lab\n    switches: [left]\n    northbound: [nowhere]\n"
    (tmp_path / "settings.yaml").write_text(text)
    assert main(["analyze", str(tmp_path)]) == 1
    assert f"settings.yaml:{len(text.splitlines())}" in capsys.readouterr().out


def test_a_secret_needs_roots_and_can_have_no_revocation_list(tmp_path):
    root = certificates.make(tmp_path, "root", is_ca=True)
    pair = certificates.make(tmp_path, "meshctl", root).entries()
    roots = {"ca.crt": root.certificate.read_text()}
    revoked = {"ca.crl": certificates.revocation_list(root).read_text()}
    for entries, said in ((pair, "no ca.crt"), (roots, "no tls.crt"), (pair | roots | revoked, "revocation list")):
        assert said in credentials(Compiled(secret("ovn", entries)).compiler.db, "ovn")


def test_policies_that_it_does_not_honour_are_reported():
    def timeout(seconds):
        return {"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}}}

    written = web(internalTrafficPolicy="Local", externalTrafficPolicy="Local", **timeout(60))
    said = (each for each in Compiled(written).diagnostics() if each.message.startswith("meshctl-ovn"))
    assert sorted((each.code, each.field) for each in said) == [
        ("NoEffect", "spec.sessionAffinityConfig.clientIP.timeoutSeconds"),
        ("UnsupportedField", "spec.externalTrafficPolicy"),
        ("UnsupportedField", "spec.internalTrafficPolicy"),
    ]
    assert Compiled(web(**timeout(10_800))).problems() == []

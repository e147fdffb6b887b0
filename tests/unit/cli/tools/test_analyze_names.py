"""What only `meshctl analyze` is told: the service accounts that exist, and the time."""

import json

import pytest
import yaml

from meshctl.cli import main
from tests.support.expired import certificate_until
from tests.support.objects import gateway, manifest, secret, server, workload
from tests.support.policies import policy, rule


@pytest.fixture
def analyze(tmp_path, capsys):
    def run(*objects, flags=()):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
        main(["analyze", "-ojson", *flags, str(tmp_path)])
        return [(found["code"], found["hint"]) for found in json.loads(capsys.readouterr().out)["diagnostics"]]

    return run


def running_as(account):
    written = workload("ratings", {"app": "ratings"})
    written["spec"]["template"]["spec"]["serviceAccountName"] = account
    return written


def allowing(**source):
    return policy("callers", rule(source))


@pytest.mark.parametrize(
    "source",
    [
        {"principals": ["cluster.local/ns/book/sa/NAME"]},
        {"notPrincipals": ["*/ns/book/sa/NAME"]},
        {"serviceAccounts": ["NAME"]},
        {"serviceAccounts": ["book/NAME"]},
    ],
)
def test_a_service_account_is_an_object_or_what_a_workload_runs_as(analyze, source):
    def naming(account):
        written = {field: [value.replace("NAME", account)] for field, [value] in source.items()}
        return analyze(running_as("ratings"), manifest("v1", "ServiceAccount", "reviews"), allowing(**written))

    [(code, hint)] = naming("reveiws")
    assert code == "UnknownServiceAccount"
    assert hint.startswith("did you mean reviews?")
    assert naming("reviews") == naming("ratings") == naming("default") == []


def test_what_the_files_cannot_show_is_a_mistake_only_if_they_are_complete(analyze):
    objects = running_as("ratings"), allowing(principals=["cluster.local/ns/boko/sa/a"])
    assert analyze(*objects) == []
    [(code, hint)] = analyze(*objects, flags=["--complete"])
    assert code == "UnknownNamespace"
    assert hint.startswith("did you mean book?")


def test_wildcards_and_other_trust_domains_name_no_account(analyze):
    principals = ["cluster.local/ns/book/sa/a*", "cluster.local/ns/book/*", "partner.test/ns/far/sa/a", "*/sa/a"]
    assert analyze(running_as("ratings"), allowing(principals=principals), flags=["--complete"]) == []


@pytest.mark.parametrize(("year", "codes"), [(2001, ["ExpiredCertificate"]), (2999, [])])
def test_a_certificate_is_compared_with_the_time(analyze, year, codes):
    edge = workload("edge", {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}, namespace="istio-system")
    https = server("*", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "cert"})
    found = analyze(edge, gateway("front", https), secret("cert", certificate_until(year)))
    assert [code for code, _ in found] == codes

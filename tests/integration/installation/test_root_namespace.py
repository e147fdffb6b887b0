"""The root namespace is a new installation's own, unless mesh-wide rules would be lost."""

import functools
import json

import pytest
import yaml

from meshctl.errors import CommandError
from meshctl.install.objects import Ref
from tests.support.components import eventually
from tests.support.inspection import meshctl
from tests.support.installation import made_up_istio
from tests.support.objects import manifest, pod, service
from tests.support.secure_mesh import MANIFESTS

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SETTINGS = Ref("ConfigMap", "meshctl", "mesh")


def settings(namespace, text, name="meshctl"):
    return manifest("v1", "ConfigMap", name, namespace, data={"mesh": text})


def strict(namespace):
    return manifest("security.istio.io/v1", "PeerAuthentication", "all", namespace, spec={"mtls": {"mode": "STRICT"}})


def written(site, namespace="mesh"):
    found = site.find("ConfigMap", "meshctl", namespace)
    return found and yaml.safe_load(found["data"]["mesh"])


@pytest.fixture
def site(site):
    for name in ("mesh", "istio-system"):
        site.namespace(name)
    return site


def test_a_policy_in_the_new_namespace_holds_everywhere_and_settings_cannot_drop_that(site, control_planes):
    assert "rules and policies, is mesh\n" in site.install("-n", "mesh")
    site.namespace("book")
    site.api.kubectl("wait", "--for=condition=Established", "crd", "--all")
    reviews = pod("reviews", "10.244.0.5", {"app": "reviews", "meshctl.io/proxy": "sidecar"})
    reviews["spec"]["terminationGracePeriodSeconds"] = 0
    site.api.apply(strict("mesh"), service("reviews"), reviews)

    def mode(*flags):
        ports = json.loads(site.meshctl("describe", "pod", "reviews.book", "-o", "json", *flags).out)["sections"][
            "ports"
        ]
        return ports[0]["settings"][-1]["value"]

    assert (mode(), mode("--mesh-namespace", "istio-system")) == ("STRICT", "PERMISSIVE")

    site.delete("Pod", "reviews", "book")
    control_planes("mesh")()

    def refusal(text):
        try:
            site.api.kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump(settings("mesh", text)))
        except CommandError as error:
            return str(error)
        return ""

    eventually(lambda: "add `rootNamespace: mesh`" in refusal("accessLogFile: /dev/stdout  # No rootNamespace."))
    assert refusal("rootNamespace: mesh\naccessLogFile: /dev/stdout") == refusal("rootNamespace: istio-system") == ""


@pytest.mark.parametrize("text", [None, slow("accessLogFile: /dev/stdout"), slow("rootNamespace: rules")])
def test_an_existing_installation_keeps_its_own(site, text):
    site.install("-n", "mesh")
    site.delete(*SETTINGS)
    site.create(manifest("v1", "Secret", "meshctl-ca", "mesh"), *([settings("mesh", text)] if text else []))
    before = site.find(*SETTINGS)

    assert "kind: ConfigMap" not in site.meshctl("install", "--dry-run").out
    assert "root namespace" not in site.install()
    site.meshctl("uninstall")
    assert f"policies, is {'rules' if text and 'rules' in text else 'istio-system'}, " in site.install("-n", "mesh")
    assert site.find(*SETTINGS) == before


@pytest.mark.slow
def test_a_dry_run_goes_on_printing_the_settings_as_they_are_now(site):
    site.install("-n", "mesh")
    data = {"mesh": "rootNamespace: mesh\naccessLogFile: /dev/stdout\n", "haproxy": "{}"}
    site.patch(SETTINGS, {"data": data})
    printed = yaml.load_all(site.meshctl("install", "--dry-run").out, yaml.CSafeLoader)
    assert [each["data"] for each in printed if each["kind"] == "ConfigMap"] == [data]


def test_with_no_kubeconfig_no_settings_are_printed_that_could_replace_others(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    outcome = meshctl("install", "--dry-run", "-n", "123")
    assert "is istio-system, unless the settings name another" in outcome.err
    assert "\nkind: ConfigMap" not in outcome.out


@pytest.mark.parametrize(
    ("namespace", "istios"), [("mesh", None), slow("mesh", "istio-system"), ("istio-system", "rules")]
)
def test_beside_istio_it_is_istios(site, namespace, istios):
    site.create(*made_up_istio(), *([settings("istio-system", f"rootNamespace: {istios}", "istio")] if istios else []))
    assert f"is {istios or 'istio-system'}, as it is for Istio" in site.install("-n", namespace)
    assert written(site, namespace) == ({"rootNamespace": "rules"} if istios == "rules" else None)


def test_a_namespace_cannot_make_itself_the_root_with_an_istiod_of_its_own(site):
    site.namespace("book")
    istiod = next(
        each for each in made_up_istio() if (each["kind"], each["metadata"]["name"]) == ("Deployment", "istiod")
    )
    istiod["metadata"]["namespace"] = "book"
    site.create(istiod, settings("book", "rootNamespace: book", "istio"))
    outcome = site.meshctl("install", "-n", "mesh", "--dry-run")
    assert outcome.status == 1 and "no webhook calls the istiod in book" in outcome.err

    site.create(*made_up_istio(), settings("istio-system", "rootNamespace: rules", "istio"))
    assert "is rules, as it is for Istio" in site.meshctl("install", "-n", "mesh", "--dry-run").err


@pytest.mark.slow
def test_nothing_is_installed_if_istios_cannot_be_read(site):
    site.create(*made_up_istio(), settings("istio-system", "a: [", "istio"))
    outcome = site.meshctl("install", "-n", "mesh")
    assert outcome.status == 1 and "from ConfigMap istio-system/istio" in outcome.err
    assert not site.find("ServiceAccount", "meshctl", "mesh")


def test_policies_that_outlived_an_installation_are_kept_in_force_or_named(site):
    site.namespace("old")
    site.api.install_crds(MANIFESTS)
    site.api.apply(strict("istio-system"), strict("old"), settings("old", "rootNamespace: old"))
    output = site.install("-n", "mesh")
    assert "is istio-system, because its PeerAuthentication objects" in output and written(site) is None
    assert "PeerAuthentication objects in old, an earlier root namespace, apply only there" in output

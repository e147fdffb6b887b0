"""Piping a dry run to a tool that prunes never deletes the namespace, the CA or the CRDs."""

import pytest
import yaml

from meshctl.errors import CommandError
from meshctl.install.objects import CRD, Ref
from tests.support.installation import MERGE, made_up_istio
from tests.support.objects import manifest
from tests.support.secure_mesh import MANIFESTS

GATEWAYS = Ref(CRD, "gateways.networking.istio.io")


def documents(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))  # The loader in Python takes seconds over the CRDs.


def apply_and_prune(site, pruner, text):
    flags = [f"--kubeconfig={site.api.kubeconfig}", f"--cache-dir={site.api.folder}/cache", "--prune", "-f-"]
    argv = ["env", "NO_PROXY=*", "KUBECTL_APPLYSET=true", "kubectl", "apply", *flags, *pruner]
    return site.api.namespace.run(*argv, stdin=text)


@pytest.mark.parametrize("name", ["applyset", "label"])
def test_upgrades_prune_nothing_even_after_istio_has_taken_a_crd(site, name):
    namespace = f"pruned-by-{name}"  # Nothing here would finish deleting it.
    pruner = {
        "applyset": ["--applyset=configmaps/meshctl-objects", f"--namespace={namespace}"],
        "label": ["--selector=app.kubernetes.io/part-of=meshctl"],
    }[name]
    first = documents(site.meshctl("install", "--dry-run", "-n", namespace).out)
    first[0]["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    site.api.apply(first[0])
    apply_and_prune(site, pruner, yaml.dump_all(first, Dumper=yaml.CSafeDumper))
    site.create(manifest("v1", "Secret", "meshctl-ca", namespace, labels={"app.kubernetes.io/part-of": "meshctl"}))

    assert "pruned" not in apply_and_prune(site, pruner, site.meshctl("install", "--dry-run").out).split()

    site.create(made_up_istio()[-1])
    taken = {
        "metadata": {"labels": {"app": "istio-pilot"}},
        "spec": {"versions": made_up_istio()[0]["spec"]["versions"]},
    }
    istios = site.patch(GATEWAYS, taken, media_type=MERGE)
    assert "pruned" not in apply_and_prune(site, pruner, site.meshctl("install", "--dry-run").out).split()
    assert site.find(*GATEWAYS)["spec"] == istios["spec"]

    with pytest.raises(CommandError, match="no objects passed to apply"):
        apply_and_prune(site, pruner, site.meshctl("install", "--dry-run", "-n", "elsewhere").out)
    metadata = site.find("Namespace", namespace)["metadata"]
    assert "deletionTimestamp" not in metadata and metadata["labels"]["pod-security.kubernetes.io/enforce"]
    assert site.find("Secret", "meshctl-ca", namespace)


def test_gitops_tools_are_told_never_to_delete_them(site):
    site.install("--with", "haproxy")
    for text in (site.api.kubectl("kustomize", MANIFESTS), site.meshctl("install", "--dry-run").out):
        lasting = [each for each in documents(text) if each["kind"] == CRD]
        lasting += [each for each in documents(text) if Ref.to(each) == Ref("Namespace", "istio-system")]
        assert {each["kind"] for each in lasting} == {CRD, "Namespace"}
        for each in lasting:
            annotations = each["metadata"]["annotations"]
            assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
            assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"

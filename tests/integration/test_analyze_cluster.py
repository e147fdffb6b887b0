"""`meshctl analyze` on a real API server."""

import json
import sys

import pytest
import yaml

from tests.support.objects import (
    destination_rule,
    gateway,
    manifest,
    pod,
    route,
    server,
    service,
    virtual_service,
    workload,
)

HTTPS = gateway("front", server("*", number=443, protocol="HTTPS", tls={"mode": "SIMPLE", "credentialName": "cert"}))
TO_V1 = virtual_service("reviews", route("reviews", "v1"))


@pytest.fixture
def analyze(secure_mesh):
    def run(*flags, files=(), kubeconfig=secure_mesh.api.kubeconfig):
        argv = [sys.executable, "-m", "meshctl", "analyze", f"--kubeconfig={kubeconfig}", "--fail-on=never", "-ojson"]
        argv += [*flags, *(["--live", "-"] if files else [])]
        report = json.loads(secure_mesh.network.hub.run(*argv, stdin=yaml.safe_dump_all(files)))
        found = {(each["code"], each["object"]["name"], each["file"]) for each in report["diagnostics"]}
        return found, report["notes"]

    return run


def test_a_cluster_is_analyzed_whole_or_by_namespace(secure_mesh, analyze):
    secure_mesh.apply(TO_V1, HTTPS, destination_rule("gone", namespace="other"))
    elsewhere = {("MissingHost", "gone", None)}
    assert analyze() == ({("MissingSubset", "reviews", None), ("MissingSecret", "front", None), *elsewhere}, [])
    assert analyze("-n", "other") == (elsewhere, [])


def test_files_on_a_cluster_answer_for_themselves_and_for_what_they_break(secure_mesh, analyze):
    secure_mesh.apply(TO_V1, destination_rule("reviews", "v1"), destination_rule("gone"))
    files = [
        service("reviews", namespace=None),
        destination_rule("reviews", namespace=None),
        # Its name sorts first, but the cluster's is older.
        virtual_service("another", route("legacy"), hosts=["reviews"], namespace=None),
    ]
    found, _ = analyze("-n", "book", files=files)
    assert {("MissingSubset", "reviews", None), ("Conflict", "another", "<stdin>")} <= found
    assert {name for _, name, _ in found} == {"reviews", "another"}


def test_a_namespace_in_the_files_keeps_the_labels_that_it_has_in_the_cluster(secure_mesh, analyze):
    secure_mesh.api.kubectl("label", "namespace", "book", "team=book")
    selectors = {"mesh": "discoverySelectors: [{matchExpressions: [{key: team, operator: Exists}]}]"}
    files = [manifest("v1", "ConfigMap", "meshctl", "istio-system", data=selectors), TO_V1]
    found = analyze(files=[manifest("v1", "Namespace", "book", None), *files])
    assert found == ({("MissingSubset", "reviews", "<stdin>")}, [])


def test_a_user_with_few_rights_gets_notes_and_no_false_findings(secure_mesh, analyze):
    rbac = "rbac.authorization.k8s.io"
    readable = {"apiGroups": ["", "networking.istio.io"], "verbs": ["list"]}
    readable["resources"] = ["services", "virtualservices", "gateways"]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "book"}],
    }
    secure_mesh.apply(
        manifest("v1", "ServiceAccount", "reader"),
        manifest(f"{rbac}/v1", "Role", "reader", rules=[readable]),
        manifest(f"{rbac}/v1", "RoleBinding", "reader", **binding),
        HTTPS,
        TO_V1,
        destination_rule("reviews", "v1"),
        virtual_service("legacy", route("gone")),
    )
    token = secure_mesh.api.kubectl("create", "token", "reader", "-n", "book").strip()
    found, notes = analyze("-n", "book", kubeconfig=secure_mesh.api.write_kubeconfig("reader", token))
    assert found == {("MissingHost", "legacy", None)}
    assert any("Secret" in note for note in notes)
    assert any("you may not list every DestinationRule in book" in note for note in notes)


def test_what_a_move_would_lose_is_found_in_a_cluster(secure_mesh, analyze):
    def crd(group, kind, version):
        served = {"name": version, "served": True, "storage": True}
        served["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
        written = manifest(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", None, spec=spec
        )
        written["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
        return written

    def replica(name):
        written = pod(name, "10.244.9.9", {"app": "job"})
        del written["spec"]["nodeName"]  # Only a kubelet can finish deleting a pod that is on a node.
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1", "controller": True}
        written["metadata"] |= {"ownerReferences": [owner], "annotations": {"sidecar.istio.io/proxyImage": "{}"}}
        return written

    # It has no pod, as when the webhook refuses them.
    refused = workload("refused", {"app": "a"}, selector={"matchLabels": {"app": "a"}})
    refused["spec"]["template"]["metadata"]["annotations"] = {"sidecar.istio.io/proxyCPU": "lots"}
    crds = (
        crd("gateway.networking.x-k8s.io", "XListenerSet", "v1alpha1"),
        crd("install.istio.io", "IstioOperator", "v1alpha1"),
    )
    api = secure_mesh.api
    api.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(crds))
    try:
        api.kubectl("wait", "--for=condition=Established", *(f"crd/{each['metadata']['name']}" for each in crds))
        secure_mesh.apply(refused, replica("job-1"), replica("job-2"))
        others = [
            manifest("v1", "Namespace", "ambient", None, labels={"istio.io/dataplane-mode": "ambient"}),
            manifest("v1", "ConfigMap", "istio", "istio-system", data={"mesh": "ingressClass: a"}),
            manifest("gateway.networking.x-k8s.io/v1alpha1", "XListenerSet", "listeners", spec={}),
            manifest("install.istio.io/v1alpha1", "IstioOperator", "operator", "istio-system", spec={}),
        ]
        api.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(others))
        in_book = {("InvalidField", "refused"), ("UnsupportedField", "job-1"), ("UnsupportedKind", "listeners")}
        elsewhere = {("UnsupportedField", "ambient"), ("UnsupportedField", "istio"), ("UnsupportedKind", "operator")}
        assert {found[:2] for found in analyze()[0]} == in_book | elsewhere
        assert {found[:2] for found in analyze("-n", "book")[0]} == in_book
    finally:
        api.kubectl("delete", "-f-", stdin=yaml.safe_dump_all(crds))
        api.kubectl("delete", "--ignore-not-found", "configmap/istio", "-n", "istio-system")
        api.kubectl("label", "namespace", "--all", "istio.io/dataplane-mode-")

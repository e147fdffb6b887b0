"""What the compiler and the commands say of security policies whose pods have no proxy."""

import json

import pytest
import yaml

from meshctl.cli import main
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.tools.dashboard.graph import MeshView
from tests.support.compiled import Compiled
from tests.support.objects import gateway, istio, manifest, pod, security, service, workload

ENABLED, DISABLED = {"meshctl.io/injection": "enabled"}, {"istio-injection": "disabled"}
SIDECAR, VAULT = {"meshctl.io/proxy": "sidecar"}, {"app": "vault"}
EXCLUDE, INCLUDE = (f"traffic.sidecar.istio.io/{each}InboundPorts" for each in ("exclude", "include"))
DENY_ALL = security("AuthorizationPolicy", "deny-all")
STRICT = security("PeerAuthentication", "strict", mtls={"mode": "STRICT"})
TOKENS = security("RequestAuthentication", "tokens", jwtRules=[{"issuer": "a", "jwksUri": "http://a.test/keys"}])
MESH_STRICT = security("PeerAuthentication", "strict", "istio-system", mtls={"mode": "STRICT"})
NOWHERE = "meshctl enforces the policy on no pod"


def namespace(name="book", labels=None):
    return manifest("v1", "Namespace", name, None, labels=labels)


def running(name, labels=VAULT, namespace="book", of=None, annotations=None, **spec):
    """A pod as a cluster holds it. `of` is the name and the revision of its Deployment."""
    result = pod(name, "10.244.0.5", labels | ({"pod-template-hash": of[1]} if of else {}), namespace)
    owners = [{"kind": "ReplicaSet", "name": "-".join(of), "controller": True}] if of else []
    result["metadata"] |= {"uid": name, "annotations": annotations or {}, "ownerReferences": owners}
    result["spec"] |= spec
    return result


def containers(*names):
    return [{"name": name, "image": name} for name in names]


def no_proxy(compiled):
    return [each for each in compiled.diagnostics() if each.code == "NoProxy"]


def messages(*manifests):
    return [each.message for each in no_proxy(Compiled(*manifests))]


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, *manifests):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
        return main([*command.split(), "-f", str(tmp_path / "all.yaml")]), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("policy", [DENY_ALL, STRICT, TOKENS], ids=lambda each: each["kind"])
@pytest.mark.parametrize(
    ("labels", "more", "why"),
    [
        ({}, {}, "the namespace is not labelled"),
        (DISABLED, {}, "the namespace turns injection off with its label istio-injection"),
        (ENABLED, {}, "started before injection was turned on"),
        ({"istio.io/rev": "stable"}, {}, "started before injection was turned on"),
        (ENABLED, {"annotations": {"sidecar.istio.io/inject": "false"}}, "turn injection off with sidecar.istio.io"),
        (ENABLED, {"hostNetwork": True}, "the host's network"),
        (ENABLED, {"os": {"name": "windows"}}, "Windows"),
        (ENABLED, {"initContainers": containers("istio-proxy")}, "Istio's sidecar"),
    ],
)
def test_a_policy_names_the_workload_and_the_reason(policy, labels, more, why):
    [message] = messages(namespace(labels=labels), policy, running("vault-7d-x", of=("vault", "7d"), **more))
    assert message.startswith(NOWHERE) and "Deployment vault in book" in message and why in message


def test_it_follows_pods_as_they_get_proxies():
    old, new = running("old"), running("new", VAULT | SIDECAR)
    compiled = Compiled(namespace(labels=ENABLED), DENY_ALL, old)
    assert [each.field for each in no_proxy(compiled)] == [""]
    compiled.apply(new)
    [partial] = no_proxy(compiled)
    assert partial.field == "spec" and partial.message.startswith("the policy does not protect Pod old in book")
    compiled.apply(delete=[old])
    assert no_proxy(compiled) == []


def test_what_a_policy_does_not_promise_is_not_reported():
    finished = running("job") | {"status": {"phase": "Succeeded"}}
    assert messages(DENY_ALL, finished, pod("served-from-files", "10.244.0.6", VAULT)) == []
    assert messages(running("a"), security("PeerAuthentication", "lax", mtls={"mode": "PERMISSIVE"})) == []
    assert messages(running("a"), security("AuthorizationPolicy", "b", selector={"matchLabels": {"app": "b"}})) == []
    assert (
        messages(
            running("a"), namespace(), MESH_STRICT, security("PeerAuthentication", "lax", mtls={"mode": "DISABLE"})
        )
        == []
    )


def test_targets_other_than_pods_labels():
    by_service = security("AuthorizationPolicy", "a", targetRefs=[{"kind": "Service", "name": "vault"}])
    [message] = messages(by_service, service("vault", "10.96.0.5"), running("vault"), running("other", {"app": "b"}))
    assert "protect Pod vault in book" in message
    machine = istio("WorkloadEntry", "vm", address="10.0.0.1", labels=VAULT)
    assert messages(machine, DENY_ALL) == []
    assert (
        "WorkloadEntry vm"
        in messages(machine, security("AuthorizationPolicy", "a", selector={"matchLabels": VAULT}))[0]
    )


def test_a_mesh_wide_policy_passes_over_what_is_meant_to_be_outside():
    names = ("kube-system", "istio-system", "book", "shop")
    compiled = Compiled(
        *map(namespace, names),
        namespace("monitoring", DISABLED),
        MESH_STRICT,
        running("dns", namespace="kube-system"),
        running("meshctl", {"app.kubernetes.io/part-of": "meshctl"}, "istio-system"),
        running("edge", {"meshctl.io/proxy": "gateway"}, "istio-system"),
        running("exporter", namespace="monitoring"),
    )
    [alone] = no_proxy(compiled)
    assert alone.message.startswith(NOWHERE) and "Pod exporter in monitoring" in alone.message
    compiled.apply(running("vault", SIDECAR))
    assert no_proxy(compiled) == []
    compiled.apply(running("till", namespace="shop"))
    [forgotten] = no_proxy(compiled)
    assert "Pod till in shop" in forgotten.message and "meshctl.io/injection=disabled" in forgotten.hint
    compiled.apply(
        security("AuthorizationPolicy", "named", "istio-system", selector={"matchLabels": VAULT}), delete=[MESH_STRICT]
    )
    assert len(no_proxy(compiled)) == 3


def test_ports_that_bypass_the_sidecar():
    def deny(field, port):
        return security("AuthorizationPolicy", "a", action="DENY", rules=[{"to": [{"operation": {field: [port]}}]}])

    excluded = running("vault", VAULT | SIDECAR, annotations={EXCLUDE: "9000,15020"})
    said = "does not protect Pod vault in book: the sidecar does not capture port 9000"
    assert messages(excluded, DENY_ALL) == messages(excluded, STRICT) == [f"the policy {said}"]
    assert messages(excluded, deny("ports", "9000")) == [f"{NOWHERE}, so it {said}"]
    assert messages(excluded, deny("ports", "8080")) == messages(excluded, deny("notPorts", "9000")) == []
    relaxed = STRICT["spec"] | {"selector": {"matchLabels": VAULT}, "portLevelMtls": {"9000": {"mode": "DISABLE"}}}
    assert messages(excluded, STRICT | {"spec": relaxed}) == []
    [some] = messages(
        running("a", VAULT | SIDECAR, annotations={INCLUDE: "8080"}), service("vault", "10.96.0.5"), STRICT
    )
    assert some.startswith("the policy") and some.endswith("port 9080")
    assert messages(running("a", SIDECAR, annotations={INCLUDE: ""}), STRICT)[0].startswith(NOWHERE)


def test_the_list_is_bounded():
    names = [f"team-{number}" for number in range(30)]
    pods = [running(f"pod-{number}", namespace=name) for name in names for number in range(20)]
    found = messages(MESH_STRICT, *map(namespace, names), *pods)
    assert len(found) == 11 and sum("more pods than are listed" in each for each in found) == 1
    assert {each.count("Pod pod-") for each in found} == {0, 5}


def test_pod_churn_changes_no_diagnostic_and_costs_the_same_for_any_number_of_policies():
    def runs(count):
        policies = [security("AuthorizationPolicy", f"policy-{number}") for number in range(count)]
        first = running("vault-7d-a", of=("vault", "7d"))
        compiled = Compiled(namespace(), MESH_STRICT, *policies, first, running("meshed", SIDECAR))
        assert len(no_proxy(compiled)) == count + 1
        before = compiled.compiler.db.runs
        for outcome in (
            compiled.apply(running("vault-7d-b", of=("vault", "7d"))),
            compiled.apply(running("vault-8e-a", of=("vault", "8e")), delete=[first]),
            compiled.apply(running("meshed-too", SIDECAR)),
        ):
            assert outcome.appeared == outcome.cleared == []
        return compiled.compiler.db.runs - before

    assert runs(1) == runs(50)


def test_every_command_says_so_of_files_whose_namespace_is_not_labelled(run):
    files = [namespace(), workload("vault", VAULT), service("vault"), DENY_ALL, STRICT]
    why = "the namespace is not labelled for injection"
    status, out = run("analyze", *files)
    assert status == 1 and out.count("warning[NoProxy]") == 2 and "Deployment vault in book" in out and why in out
    for command in ("trace http://vault.book:9080/", "describe pod vault.book"):
        status, out = run(command, *files)
        assert status == 0 and why in out and "book/deny-all" in out and "PeerAuthentication book/strict" in out
    case = {
        "name": "closed",
        "from": "outside",
        "request": {"url": "http://vault.book:9080/"},
        "expect": {"allowed": False},
    }
    status, out = run("test", *files, manifest("meshctl.io/v1", "RoutingTest", "a", spec={"cases": [case]}))
    assert status == 1 and why in out


def test_the_dashboard_does_not_show_strict_for_pods_with_no_sidecar(tmp_path):
    (tmp_path / "a.yaml").write_text(
        yaml.safe_dump_all([namespace(), workload("vault", VAULT), service("vault"), STRICT])
    )
    inputs = InputOptions((str(tmp_path),))
    document = MeshView(load(inputs), inputs).document
    assert [each["code"] for each in document["diagnostics"]] == ["NoProxy"]
    assert [each["accepts"] for each in document["nodes"] if each["pods"]] == [["NOT ENFORCED"]]


def test_files_without_their_namespace_raise_no_alarm_but_say_what_is_assumed(run):
    files, assumed = [workload("vault", VAULT), service("vault"), DENY_ALL], "where the input has no Namespace: book"
    status, out = run("analyze", *files)
    assert status == 0 and assumed in out
    status, out = run("trace http://vault.book:9080/", *files)
    assert "Status 403" in out and assumed in out
    assert assumed not in run("analyze", *files[:2])[1] + run("analyze", namespace(labels=ENABLED), *files)[1]


def test_trace_says_that_an_excluded_port_is_unprotected(run):
    vault = running("vault", VAULT | SIDECAR, annotations={EXCLUDE: "9080"})
    status, out = run("trace http://vault.book:9080/", vault, service("vault"), DENY_ALL)
    assert status == 0 and "the port is not captured" in out and "book/deny-all" in out


def test_pods_with_istios_sidecar_are_a_note_while_istiod_runs(run):
    sidecar = {"name": "istio-proxy", "image": "istio/proxyv2", "args": ["proxy", "sidecar"]}
    files = [running("vault", containers=[*containers("app"), sidecar]), DENY_ALL]
    assert run("analyze", *files)[0] == 1
    status, out = run("analyze -o json", *files, running("istiod", {"app": "istiod"}, "istio-system"))
    [note] = json.loads(out)["notes"]
    assert status == 0 and "Istio" in note and "AuthorizationPolicy book/deny-all" in note


@pytest.mark.parametrize("policy", [DENY_ALL, TOKENS], ids=lambda each: each["kind"])
def test_a_policy_that_guards_istios_pod_of_a_gateway_and_not_ours(policy):
    def placed(namespace, labels, name="guard"):
        spec = policy["spec"] | ({"selector": {"matchLabels": labels}} if labels else {})
        return security(policy["kind"], name, namespace, **spec)

    def hints(home, *policies):
        theirs = running("theirs", shared | own, home, containers=containers("istio-proxy"))
        found = no_proxy(Compiled(namespace(home), theirs, *policies))
        return [each.hint for each in found if "not meshctl's gateway in istio-system" in each.message]

    shared, own = {"istio": "ingressgateway"}, {"app": "istio-ingressgateway"}
    ours = running("ours", shared | {"meshctl.io/proxy": "gateway"}, "istio-system")
    both = [ours, gateway("front")]
    assert hints("istio-system", *both, placed("istio-system", own)) == ["make its selector istio=ingressgateway"]
    assert hints("istio-system", *both, placed("istio-system", shared)) == []
    assert hints("istio-system", ours, gateway("front", selector=own), placed("istio-system", own)) == []
    assert hints("istio-system", gateway("front"), placed("istio-system", own)) == []
    copy = "copy it to istio-system, with the selector istio=ingressgateway"
    assert (
        hints("ingress", *both, placed("ingress", None)) == hints("ingress", *both, placed("ingress", shared)) == [copy]
    )
    assert hints("ingress", *both, placed("ingress", None), placed("istio-system", shared, "copy")) == []

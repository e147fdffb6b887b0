import pytest

from controlplane.config.keys import GATEWAY, GATEWAY_API, KUBERNETES_GATEWAY, VIRTUAL_SERVICE
from meshctl.cli import main
from meshctl.tools.wait.targets import from_arguments, from_files

RULE = "apiVersion: networking.istio.io/v1\nkind: VirtualService\nmetadata: {name: reviews, namespace: book}\n"


@pytest.mark.parametrize("kind", ["vs", "VirtualService", "virtualservices.networking.istio.io"])
def test_objects_are_named_as_for_kubectl(kind):
    for words in ([f"{kind}/a", f"{kind}/b"], [kind, "a", "b"]):
        assert list(map(str, from_arguments(words, "book"))) == ["VirtualService book/a", "VirtualService book/b"]


def test_other_apis_objects_in_a_file_are_passed_over(tmp_path):
    kinds = [("other.test", "Gateway"), *((GATEWAY_API, kind) for kind in ("Gateway", "ReferenceGrant"))]
    others = "".join(f"apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: a}}\n---\n" for group, kind in kinds)
    (tmp_path / "all.yaml").write_text(others + RULE)
    targets = from_files([str(tmp_path)], "")
    assert [target.kind.group_kind for target in targets] == [KUBERNETES_GATEWAY, VIRTUAL_SERVICE]


@pytest.mark.parametrize(
    ("word", "kinds"),
    [
        ("gw", [GATEWAY]),
        ("gtw", [KUBERNETES_GATEWAY]),
        ("gateways.gateway.networking.k8s.io", [KUBERNETES_GATEWAY]),
        ("gateway", [GATEWAY, KUBERNETES_GATEWAY]),
    ],
)
def test_a_gateway_is_of_either_api_unless_its_spelling_tells(word, kinds):
    [target] = from_arguments([word, "front"], "book")
    assert [kind.group_kind for kind in (target.kind, *target.namesakes)] == kinds


@pytest.mark.parametrize(
    ("arguments", "content", "error"),
    [
        ([], "", "name what to wait for"),
        (["reviews"], "", "name objects as KIND/NAME"),
        (["VirtualServce/a"], "", "did you mean VirtualService?"),
        (["pod/a"], "", "only Istio's kinds"),
        (["vs/a,b"], "", "'a,b' is not an object's name"),
        (["-f", "absent.yaml"], "", "cannot read absent.yaml"),
        (["-f", "rules.yaml"], "a: 1\nb: [", "rules.yaml:"),
        (["-f", "rules.yaml"], "- 1", "this is not a Kubernetes object"),
        (["-f", "rules.yaml"], "apiVersion: v1\nkind: Service", "the files hold no Istio objects"),
        (["-f", "rules.yaml"], RULE.replace("name: reviews, ", ""), "rules.yaml:1: the object has no name"),
        (["-f", "rules.yaml", "-n", "other"], RULE, "in the namespace book, and -n says other"),
    ],
)
def test_a_mistake_is_told_in_one_line_before_any_cluster_is_asked(
    arguments, content, error, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.yaml").write_text(content)
    assert main(["wait", *arguments, "--kubeconfig", "absent"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert error in line

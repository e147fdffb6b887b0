"""`meshctl test` on files."""

import io
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from controlplane.sources.file_set import FileSet
from meshctl.cli import main
from meshctl.tools.wait.targets import from_files
from tests.support import ROOT
from tests.support.objects import destination_rule, manifest, route, security, service, to, virtual_service
from tests.support.policies import policy, rule

SHOP = ROOT / "examples/bookshop"
WRITTEN = """\
apiVersion: meshctl.io/v1
kind: RoutingTest
metadata: {name: reviews, namespace: book}
spec:
  cases:
    - name: stays on v1
      from: productpage-v1
      request: {url: "http://reviews:9080/one"}
      expect:
        subset: v1
"""


def under(path, **action):
    return {"match": [{"uri": {"prefix": path}}], **action}


RULES = [
    destination_rule("reviews", "v1", "v2", "v3", "v4"),
    virtual_service(
        "reviews",
        under("/one", **route("reviews", "v1")),
        under("/ada", **route("reviews", "v2")) | {"match": [{"headers": {"end-user": {"exact": "ada"}}}]},
        under("/split", route=[to("reviews", "v1", weight=90), to("reviews", "v2", weight=10)]),
        under("/flaky", **route("reviews", "v1"), fault={"abort": {"httpStatus": 503, "percentage": {"value": 25}}}),
        under("/no-pods", **route("reviews", "v4")),
        under("/old", **route("ratings"), rewrite={"uri": "/new", "authority": "stars.test"}),
        under("/moved", redirect={"uri": "/here"}),
        under("/any", **route("reviews")),
    ),
    policy("no-deleting", rule(methods=["DELETE"]), app="reviews", action="DENY"),
]


def routing_test(*cases, **spec):
    spec = {"from": "productpage-v1", "cases": list(cases), **spec}
    return manifest("meshctl.io/v1", "RoutingTest", "reviews", spec=spec)


def case(path, expect, **request):
    return {"request": {"url": f"http://reviews:9080{path}", **request}, "expect": expect}


def write(name, *content):
    Path(name).write_text(content[0] if isinstance(content[0], str) else yaml.safe_dump_all(content))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("rules").mkdir()
    write("rules/application.yaml", (SHOP / "application.yaml").read_text())
    write("rules/rules.yaml", *RULES)
    write("rules/namespace.yaml", manifest("v1", "Namespace", "book", None, labels={"istio-injection": "enabled"}))

    def run(*arguments, command="test"):
        return main([command, "-n", "book", *map(str, arguments or ["rules"])]), *capsys.readouterr()

    return run


def report(run, *content):
    write("rules/a.meshtest", *content)
    status, output, _ = run("rules", "-o", "json")
    return status, json.loads(output)


def shares(**weights):
    return {"weights": [{"subset": subset, "weight": weight} for subset, weight in weights.items()]}


HOLDING = [
    case("/one", {"subset": "v1", "host": "reviews", "status": 200, "allowed": True, "denied": False, "port": 9080}),
    case("/one", {"pods": ["reviews-v1"], "host": "reviews.book.svc.cluster.local", "mtls": True}),
    case("/", {"subset": "v2"}, headers={"End-User": "ada"}),
    case("/", {"status": 404, "allowed": False, "denied": False}),
    case("/one", {"denied": True}, method="DELETE"),
    case("/one", {"allowed": False}, method="DELETE"),
    case("/split", {"subsets": ["v2", "v1"]}),
    case("/split", shares(v1=9, v2=1)),
    case("/any", {"subset": "", "pods": ["reviews-v1.book", "deployment/reviews-v2", "reviews-v3"]}),
    case("/flaky", {"weights": [{"status": 503, "weight": 25}, {"subset": "v1", "weight": 75}]}),
    case("/no-pods", {"subset": "v4", "status": 503}),
    case("/old/a?b", {"host": "ratings", "path": "/new/a?b", "authority": "stars.test"}),
    case("/moved", {"location": "http://reviews:9080/here"}),
    case("/any", {"allowed": False}, url="tcp://ratings:9080"),
    case("/one", {"subset": "v1"}, via="ratings") | {"from": "ratings-v1.book"},
]


def test_what_holds_passes(run):
    status, found = report(run, routing_test(*HOLDING))
    assert [each["failures"] for each in found["cases"]] == [[]] * len(HOLDING)
    assert (status, found["summary"]) == (0, {"cases": len(HOLDING), "passed": len(HOLDING), "failed": 0, "error": 0})


@pytest.mark.parametrize(
    ("path", "expect", "expected", "found"),
    [
        ("/one", {"subset": "v2"}, "subset v2", "subset v1"),
        ("/split", {"subset": "v1"}, "subset v1", "90% subset v1; 10% subset v2"),
        ("/split", {"subsets": ["v1"]}, "subsets [v1]", "90% subsets v1; 10% subsets v2"),
        ("/one", {"subsets": ["v1", "v2"]}, "subsets [v1, v2]", "subsets v1"),
        ("/one", {"subset": ""}, "subset none", "subset v1"),
        ("/split", shares(v1=89, v2=11), "89% subset v1; 11% subset v2", "90% subset v1; 10% subset v2"),
        ("/split", shares(v1=90), "subset v1", "90% subset v1; 10% subset v2"),
        ("/one", {"weights": [{"pods": ["reviews-v1", "gone"], "weight": 1}]}, "pods [reviews-v1, gone]", "pods rev"),
        ("/one", {"pods": ["reviews-v1.other"]}, "pods [reviews-v1.other]", "pods reviews-v1.book"),
        ("/old", {"host": "reviews"}, "host reviews", "host ratings.book.svc.cluster.local"),
        ("/flaky", {"status": 200}, "status 200", "75% status 200; 25% status 503"),
        ("/one", {"denied": True}, "denied true", "denied false"),
        ("/one", {"allowed": False}, "allowed false", "allowed true"),
        ("/moved", {"allowed": True}, "allowed true", "allowed false"),
        ("/one", {"mtls": False}, "mtls false", "mtls true"),
        ("/one", {"port": 80}, "port 80", "port 9080"),
        ("/old", {"path": "/old"}, "path /old", "path /new"),
        ("/old", {"authority": "a"}, "authority a", "authority stars.test"),
        ("/one", {"location": "/here"}, "location /here", "location none"),
        # The subset is right, and yet nobody would call these a pass.
        ("/no-pods", {"subset": "v4"}, "no failure", "503: "),
        ("/", {"denied": False}, "no failure", "404: "),
    ],
)
def test_what_does_not_hold_for_every_outcome_fails(run, path, expect, expected, found):
    status, document = report(run, routing_test(case(path, expect)))
    [failure] = document["cases"][0]["failures"]
    assert (status, failure["expected"], failure["found"][: len(found)]) == (1, expected, found)


def test_a_failure_says_where_and_prints_its_trace(run):
    write("rules/a.meshtest", WRITTEN)
    assert run() == (0, "ok    reviews: stays on v1\n\n1 case: 1 passed.\n", "")
    write("rules/a.meshtest", WRITTEN.replace("subset: v1", "subset: v3"))
    status, output, _ = run()
    assert (status, output.splitlines()[:4], output.splitlines()[-1]) == (
        1,
        [
            "FAIL  reviews: stays on v1",
            "      rules/a.meshtest:10:",
            "        expected: subset v3",
            "        found:    subset v1",
        ],
        "1 case: 1 failed.",
    )
    trace = run("-f", "rules", "--from", "productpage-v1", "http://reviews:9080/one", command="trace")[1]
    assert " ".join(trace.split()) in " ".join(output.split())


@pytest.mark.parametrize(
    ("right", "wrong", "line", "said"),
    [
        ("subset: v1", "subset: v1\n        satus: 404", 11, "did you mean status?"),
        ("subset: v1", "subset: v1\n        status:", 11, "has no value"),
        ("subset: v1", "pods: []", 10, "has no value"),
        ("subset: v1", "status: OK", 10, "expected a whole number"),
        ("subset: v1", "{}", 9, "nothing is expected"),
        ("subset: v1", "", 9, "required"),
        ("subset: v1", "weights: [{weight: 1}]", 10, "nothing is expected"),
        ("subset: v1", "weights: [{subset: v1}]", 10, "required"),
        ("subset: v1", "weights: [{subset: v1, weight: 0}]", 10, "not a weight"),
        ("subset: v1", "subset: [v1", 11, "InvalidFile"),
        ("      from: productpage-v1\n", "", 6, "has no caller"),
        ("from: productpage-v1", "from: productpage-v2", 7, "did you mean productpage-v1.book"),
        ("from: productpage-v1", "form: productpage-v1", 7, "did you mean from?"),
        ("namespace: book", "namespace: other", 7, "there is no running pod"),
        ("namespace: book", "namspace: book", 3, "did you mean namespace?"),
        ("http://", "ftp://", 8, "ftp"),
        ("kind: RoutingTest", "kind: RouteTest", 2, "use one of RoutingTest"),
        ("kind: RoutingTest\n", "", 1, "required"),
        ("meshctl.io/v1", "meshctl.io/v2", 1, "use one of meshctl.io/v1"),
        ("meshctl.io/v1", "networking.istio.io/v1", 1, "use one of meshctl.io/v1"),
    ],
)
@pytest.mark.parametrize("suffix", [".meshtest", ".yaml"])
def test_a_mistake_is_an_error_even_beside_a_test_that_passes(run, right, wrong, line, said, suffix):
    write("rules/good.meshtest", WRITTEN)
    write(f"rules/bad{suffix}", WRITTEN.replace(right, wrong))
    status, output, _ = run()
    assert status == 2
    assert f"rules/bad{suffix}:{line}: error" in output
    assert said in output


def test_a_test_file_that_holds_something_else_is_an_error(run):
    assert report(run, routing_test(*HOLDING[:1]), {"cases": HOLDING})[0] == 2
    write("rules/b.meshtest", {"cases": HOLDING})
    assert report(run, routing_test(*HOLDING[:1]))[0] == 2


@pytest.mark.parametrize(
    ("arguments", "said"), [(["rules"], "no RoutingTest"), (["gone"], "cannot read"), (["-v"], "name")]
)
def test_nothing_to_run_is_an_error(run, arguments, said):
    status, output, errors = run(*arguments)
    assert (status, output, said in errors) == (2, "", True)


def test_paths_can_be_given_in_every_way(run, monkeypatch):
    write("tests.txt", WRITTEN)
    assert run("-f", "rules", "-f", "tests.txt") == run("tests.txt", "-f", "rules") == run("rules", "tests.txt")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(WRITTEN.encode())))
    assert run("rules", "-")[0] == 0
    write("rules/a.meshtest", WRITTEN)
    assert run("rules", "rules/a.meshtest", "./rules")[1].endswith("1 case: 1 passed.\n")


def test_a_test_file_can_bring_its_own_callers(run):
    batch = manifest(
        "v1", "Pod", "batch", labels={"sidecar.istio.io/inject": "false"}, spec={"containers": [{"name": "a"}]}
    )
    test = routing_test(case("/", {"allowed": False}), **{"from": "batch"})
    assert report(run, batch, test)[0] == 1
    write("rules/strict.yaml", security("PeerAuthentication", "default", mtls={"mode": "STRICT"}))
    assert report(run, batch, test)[0] == 0


def test_doubts_about_the_rules_are_noted(run):
    write("rules/worse.yaml", virtual_service("reviews", route("reviews", "v1", timeout="soon")))
    status, found = report(run, WRITTEN)
    assert (status, [note.split(";")[0].split(":")[0] for note in found["notes"]]) == (
        0,
        ["rules/worse.yaml", "VirtualService book/reviews is defined more than once"],
    )


def test_junit_has_each_verdict_and_users_text_stays_text(run):
    name = "<b>&\x1b[2J\x00"
    cases = [case("/one", {"subset": each}) | {"name": name} for each in ("v1", "v2")]
    write("rules/a.meshtest", routing_test(*cases, cases[0] | {"from": "nobody"}))
    status, output, _ = run("rules", "--junit", "out.xml")
    [suite] = ElementTree.parse("out.xml").getroot()
    assert (status, "\x1b" in output) == (2, False)
    assert suite.attrib == {"name": "reviews.book", "tests": "3", "failures": "1", "errors": "1"}
    assert [[child.tag for child in each] for each in suite] == [[], ["failure"], ["error"]]
    assert suite[1][0].get("message") == "expected subset v2; found subset v1"
    assert suite[0].get("name") == r"<b>&\x1b[2J\x00"
    write("rules/a.meshtest", "{")
    assert run("rules", "--junit", "out.xml")[0] == 2
    assert ElementTree.parse("out.xml").find("testsuite").get("errors") == "1"


@pytest.mark.parametrize("suffix", [".meshtest", ".yaml"])
def test_other_commands_pass_over_tests(run, capsys, suffix):
    def inject():
        assert main(["inject", "-f", "rules"]) == 0
        return capsys.readouterr()

    def everything():
        served = FileSet([Path("rules")])
        served.refresh()
        said = [each for parsed in served.take_changes().values() for each in parsed.diagnostics]
        return run(command="analyze"), from_files(["rules"], "book"), inject(), said

    # A custom resource of this name would be taken to explain why the Service is missing.
    write("rules/more.yaml", virtual_service("details", route("stock")), service("stock", namespace="other"))
    before = everything()
    write(f"rules/a{suffix}", WRITTEN.replace("name: reviews", "name: stock"))
    assert everything() == before


def test_the_example_passes_as_it_says_to_run_it(run):
    os.chdir(SHOP)
    command = Path("by-user.meshtest").read_text().splitlines()[1].split()
    assert run(*command[3:])[0] == 0
    assert run(*command[3:], "half-and-half.yaml")[0] == 1

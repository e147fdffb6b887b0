"""Every diagnostic has a hint, and one about a field's form says what that field takes."""

import ast
import random

import pytest

from tests.support import ROOT
from tests.support.compiled import Compiled, parsed
from tests.support.objects import destination_rule, route, virtual_service
from tests.support.random_objects import Generator, world

# Where the hint is among the arguments of what makes a diagnostic.
HINT_POSITIONS = {"Invalid": 1, "Diagnostic": 4, "add": 3}


def hintless_calls(tree):
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        callee = ast.unparse(call.func)
        name = callee.rpartition(".")[2]
        if name not in HINT_POSITIONS or (name == "add" and not callee.endswith("report.add")):
            continue
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            continue
        hints = [*call.args[HINT_POSITIONS[name] :][:1], *(word.value for word in call.keywords if word.arg == "hint")]
        if not hints or any(getattr(node, "value", None) == "" for node in ast.walk(hints[0])):
            yield call.lineno


def test_no_call_leaves_out_the_hint():
    files = [file for package in ("controlplane", "meshctl") for file in sorted((ROOT / package).rglob("*.py"))]
    lacking = [
        f"{file.relative_to(ROOT)}:{line}" for file in files for line in hintless_calls(ast.parse(file.read_text()))
    ]
    assert not lacking, "\n".join(lacking)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 4))])
def test_whatever_is_said_of_generated_objects_has_a_hint(seed):
    generator, compiled, said = Generator(random.Random(seed)), Compiled(*world()), set()
    for _ in range(150):
        result = compiled.apply(generator.istio_object(oddness=0.7), generator.kubernetes_object(oddness=0.5))
        said.update(located.diagnostic for located in result.appeared)
    assert len({found.code for found in said}) > 10
    assert not {f"{found.code}: {found.message}" for found in said if not found.hint or found.hint == found.message}


def rule(**fields):
    return virtual_service("a", route("a") | fields)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        (rule(match={"port": 80}), "write a list, with a dash before each entry; an entry is a map"),
        (rule(retries=[{"attempts": 1}]), "with no dash of its own, of the fields attempts, perTryTimeout"),
        (rule(retries={"attempts": "3"}), "write a number from 0 to 2147483647, with no quotes"),
        (rule(retries={"attempts": -1}), "raise it to at least 0"),
        (rule(timeout=["5s"]), "write a number and a unit"),
        (rule(name=7), "put it in quotes"),
        (rule(attempts=3), "should it be indented under retries?"),
        (rule(zzz=3), "the fields here are name, match, route"),
        (rule(route=[{"destination": {}}]), "set host to a Service's name"),
        (rule(route=[{"destination": {"host": "a", "subset": "v1.2"}}]), "from character 3 on, where it reads '.2'"),
        (rule(route=[{"destination": {"host": "a", "subset": "v1 "}}]), "remove the white space"),
        (destination_rule("a", exportTo=["Book"]), "write it in lower case"),
        (destination_rule("a", trafficPolicy={"outlierDetection": {"consecutiveErrors": 1}}), "remove it"),
    ],
)
def test_a_hint_says_what_the_field_takes(written, hint):
    [found] = parsed(written).diagnostics
    assert hint in found.hint

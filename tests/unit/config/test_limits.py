"""Objects that come from an API server have passed through no YAML reader, and have limits of their own."""

import json

import msgspec
import pytest

from controlplane.config.diagnostics import Code
from controlplane.config.schema import limits
from controlplane.server.webhooks import validate
from tests.support.compiled import parsed
from tests.support.objects import route, security, virtual_service


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ([{}] * limits.MAX_VALUES, "more than 250,000 values"),
        ([{"to": [{"operation": {"hosts": ["x" * 1000] * 5000}}]}], "more than 4,194,304 characters"),
        (nested(200), "nested more than 100 deep"),
    ],
    ids=["values", "characters", "depth"],
)
def test_a_policy_that_is_too_large_fails_closed_on_its_own_workloads(rules, reason):
    spec = {"selector": {"matchLabels": {"app": "a"}}, "rules": rules}
    allow, deny = (parsed(security("AuthorizationPolicy", "a", action=each, **spec)) for each in ("ALLOW", "DENY"))
    [diagnostic] = allow.diagnostics
    assert (diagnostic.code, diagnostic.field) == (Code.INVALID_FIELD, "spec.rules") and reason in diagnostic.message
    assert allow.value.rules == () and not deny.value.rules[0].attributes
    assert allow.value.target.selectors == deny.value.target.selectors == (frozenset({("app", "a")}),)


def test_the_limits_are_on_the_whole_object_and_its_unknown_fields():
    half = ["a"] * (limits.MAX_VALUES // 2)
    assert (
        "spec: this holds more than"
        in validate(virtual_service("a", hosts=half, gateways=half), None)["status"]["message"]
    )
    assert "spec.extra: this is nested" in validate(virtual_service("a", extra=nested(200)), None)["status"]["message"]


def test_real_use_is_well_within_them():
    rules = [route("a", match=[{"uri": {"prefix": f"/{number}"}}]) for number in range(5000)]
    assert parsed(virtual_service("a", *rules)).diagnostics == ()


def test_json_that_is_too_deep_for_python_loses_only_its_depths():
    text = json.dumps({"before": '"[{\\', "deep": "HERE", "after": [1]})
    content = text.replace('"HERE"', '{"]": [' * 5000 + "]}" * 5000).encode()
    decoded = limits.decode_json(content)
    assert (decoded["before"], decoded["after"]) == ('"[{\\', [1])
    assert "nested" in limits.excess(decoded["deep"])
    with pytest.raises(msgspec.DecodeError):
        limits.decode_json(content[:10_000])


def test_a_refusal_stays_short_however_many_errors_there_are():
    message = validate(virtual_service("a", *[route("a", timeout="1")] * 500), None)["status"]["message"]
    assert "has 500 errors" in message and message.endswith("and 400 more, which `meshctl analyze` lists")

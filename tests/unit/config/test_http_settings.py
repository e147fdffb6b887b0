"""Mistakes in the mesh's settings for traffic, and in header values."""

import pytest

from controlplane.model.tls import Handshake
from tests.support.compiled import parsed
from tests.support.objects import route, virtual_service
from tests.support.policies import mesh_settings


def codes(found):
    return [(each.code, each.field) for each in found.diagnostics]


@pytest.mark.parametrize(("more", "allows_any"), [({}, True), ({"tls": {"mode": "SIMPLE"}}, False)])
def test_dynamic_dns_is_reported_by_name_and_sends_nothing_in_plaintext_that_was_meant_for_tls(more, allows_any):
    found = parsed(mesh_settings(rootNamespace="a", outboundTrafficPolicy={"mode": "ALLOW_ANY_DYNAMIC_DNS", **more}))
    assert (found.value.naming.root_namespace, found.value.outbound_policy.allows_any) == ("a", allows_any)
    [about_mode] = (each for each in found.diagnostics if each.field.endswith(".mode"))
    assert about_mode.code == "UnsupportedField" and "ALLOW_ANY_DYNAMIC_DNS" in about_mode.message


@pytest.mark.parametrize(
    "written", [{"minProtocolVersion": "TLS1_3"}, {"minProtocolVerson": "TLSV1_3"}, {"cipherSuites": ["STRONG"]}, "1.3"]
)
def test_a_mistake_in_mesh_mtls_leaves_only_tls_1_3(written):
    found = parsed(mesh_settings(meshMTLS=written))
    assert found.value.handshake == Handshake("TLSV1_3")
    assert ["only TLS 1.3" in each.message for each in found.diagnostics] == [True]


def test_an_empty_default_retry_policy_turns_retries_off():
    assert parsed(mesh_settings(defaultHttpRetryPolicy={})).value.retries.attempts == 0
    assert parsed(mesh_settings()).value.retries.attempts == 2


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("x-a", "%DOWNSTREAM_PEER_SUBJEKT%", "did you mean %DOWNSTREAM_PEER_SUBJECT%?"),
        ("x-a", "50%", "write a percent sign as %%"),
        ("x-a", "%ENVIRONMENT(API_KEY)%", "the manual lists the variables"),
        ("host", "%REQ(x-a)%", "write the host's name"),
        ("x-a", "50%% %REQ(x-b?x-c):3%", None),
    ],
)
def test_no_variable_goes_out_as_text_unreported(name, value, hint):
    found = parsed(virtual_service("a", route("a", headers={"request": {"set": {name: value}}})))
    assert codes(found) == ([("UnknownVariable", f"spec.http[0].headers.request.set.{name}")] if hint else [])
    assert all(hint in each.hint for each in found.diagnostics)

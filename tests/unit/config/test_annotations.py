"""Istio's annotations on Services and on Istio's own objects."""

import pytest

from tests.support.compiled import parsed
from tests.support.objects import destination_rule, service
from tests.support.policies import policy


def about(manifest, name, value="."):
    manifest["metadata"]["annotations"] = {name: value}
    return [(found.code, found.path[-1], found.hint) for found in parsed(manifest).diagnostics]


@pytest.mark.parametrize(
    ("manifest", "name", "code", "hint"),
    [
        (service("a"), "networking.istio.io/exportToo", "UnknownField", "mean networking.istio.io/exportTo?"),
        (service("a"), "networking.istio.io/exportto", "UnknownField", "mean networking.istio.io/exportTo?"),
        (service("a"), "networking.istio.oi/exportTo", "UnknownField", "mean networking.istio.io/exportTo?"),
        (service("a"), "istio.io/owner", "UnknownField", "a domain of your own"),
        (service("a"), "traffic.sidecar.istio.io/excludeInboundPorts", "NoEffect", "spec.template"),
        (service("a"), "alpha.istio.io/kubernetes-serviceaccounts", "UnsupportedField", "own pods"),
        (service("a"), "istio.io/dry-run", "NoEffect", "AuthorizationPolicy"),
        (destination_rule("a"), "networking.istio.io/exportTo", "NoEffect", "spec.exportTo"),
        (policy("a"), "istio.io/dryrun", "UnknownField", "mean istio.io/dry-run?"),
    ],
)
def test_an_annotation_that_does_nothing_is_reported(manifest, name, code, hint):
    [found] = about(manifest, name)
    assert found[:2] == (code, name)
    assert hint in found[2]


@pytest.mark.parametrize(
    "name", ["networking.istio.io/exportTo", "galley.istio.io/analyze-suppress", "example.com/istio", "notistio.io/a"]
)
def test_other_annotations_are_quiet(name):
    assert about(service("a"), name) == []

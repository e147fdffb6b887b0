"""The webhook refuses settings that would move the root namespace without naming the new one."""

import pytest

from controlplane.server.webhooks import validate
from tests.support.objects import manifest


def is_allowed(written, stored="rootNamespace: mesh"):
    after, before = (manifest("v1", "ConfigMap", "meshctl", "mesh", data={"mesh": text}) for text in (written, stored))
    return validate(after, before)["allowed"]


@pytest.mark.parametrize(
    "text", ["", "# rootNamespace: mesh", "rootNamespace:", "rootNamespace: null", "accessLogFormat: rootNamespace"]
)
def test_settings_that_name_no_root_namespace_are_refused(text):
    assert not is_allowed(text)
    assert is_allowed(text, "rootNamespace: istio-system") and is_allowed(text, "{}")


def test_so_are_those_that_replace_settings_with_a_mistake():
    assert not is_allowed("{}", "rootNamespace: mesh\ntrustDomain: [a]")


@pytest.mark.parametrize(
    "text", ["rootNamespace: mesh", "rootNamespace: istio-system", '{accessLogFormat: "#", rootNamespace: rules}']
)
def test_any_may_be_named(text):
    assert is_allowed(text)

"""docs/reference/values.md names every value, and its example is valid."""

import re

import yaml

from controlplane.config.schema.spec import ListOf, MapOf, fields
from meshctl import defaults
from meshctl.install.values import check_values
from meshctl.install.values_spec import ValuesSpec
from tests.support import ROOT

PAGE = (ROOT / "docs/reference/values.md").read_text()


def names(shape):
    """The names of the values in it. The settings are declared in other modules, and have pages of their own."""
    match shape:
        case ListOf(inner) | MapOf(value=inner):
            return names(inner)
        case type() if shape.__module__ == ValuesSpec.__module__:
            return set(fields(shape)).union(*(names(field.shape) for field in fields(shape).values()))
    return set()


def test_every_value_is_named():
    named = {word for code in re.findall(r"`([^`\n]+)`", PAGE) for word in code.split(".")}
    assert {"webhookPort", "nodePort", "updateStrategy"} <= names(ValuesSpec)
    assert names(ValuesSpec) - named == set()


def test_the_default_images_are_those_of_this_version():
    assert f"| `image` | `{defaults.IMAGE}` |" in PAGE
    assert f"| `envoyImage` | `{defaults.ENVOY_IMAGE}` |" in PAGE


def test_the_example_has_no_mistake():
    [example] = re.findall(r"(?ms)^```yaml\n(.*?)^```$", PAGE)
    assert check_values(yaml.safe_load(example), {}) == []

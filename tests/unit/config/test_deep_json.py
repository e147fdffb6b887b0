"""How deep a decoder goes depends on the version of Python. What is reported must not."""

import json
import sys

import pytest

from controlplane.config.keys import VIRTUAL_SERVICE
from controlplane.config.parsing import parse
from controlplane.config.schema.limits import TOO_DEEP, decode_json
from tests.support.objects import route, virtual_service


@pytest.fixture
def deep_decoder():
    """Python 3.11's decoder then goes as deep as later ones do."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize("depth", [1500, 1998, 3000, 9900])
def test_it_costs_only_its_own_field(deep_decoder, depth):
    text = json.dumps(virtual_service("a", route("a"), extra="HERE")).replace('"HERE"', "[" * depth + "]" * depth)
    parsed = parse(decode_json(text.encode()), VIRTUAL_SERVICE.key("", "unnamed"))
    assert parsed.value and [each.field for each in parsed.diagnostics if TOO_DEEP in each.message] == ["spec.extra"]

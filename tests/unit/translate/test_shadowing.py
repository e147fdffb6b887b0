"""A rule is reported as shadowed only if earlier ones take every request for it."""

import pytest

from controlplane.translate.checks import shadowing
from tests.support.findings import path, rules, said
from tests.support.objects import (
    route,
)


def uri(**match):
    return {"uri": match}


def header(**match):
    return {"headers": {"x": match}}


@pytest.mark.parametrize(
    ("first", "second", "is_shadowed"),
    [
        (uri(prefix="/a"), uri(exact="/ab"), True),
        (uri(prefix="/a/"), uri(exact="/a"), False),
        (uri(exact="/a"), uri(prefix="/a"), False),
        (uri(prefix="/a"), uri(regex="/a/[0-9]+"), True),
        (uri(prefix="/a"), uri(regex="/a?"), False),
        (uri(prefix="/a"), uri(regex="/a/b|/c"), False),
        (uri(prefix="/"), uri(regex=".*a"), True),
        (uri(regex="/a.*"), uri(prefix="/a/b"), True),
        (uri(regex="/a.*b"), uri(prefix="/a/b"), False),
        (uri(regex="/[a-c]"), uri(exact="/b"), True),
        (uri(regex="/[a-c]"), uri(exact="/bb"), False),
        (uri(prefix="/a") | {"ignoreUriCase": True}, uri(exact="/A"), True),
        (uri(prefix="/a"), uri(exact="/a") | {"ignoreUriCase": True}, False),
        (uri(exact="/a") | {"ignoreUriCase": True}, uri(regex="/a[0-9]"), False),
        (header(), header(exact="1") | uri(prefix="/a"), True),
        (header(exact="1"), header(exact="1") | {"method": {"exact": "GET"}}, True),
        (header(exact="1"), header(exact="2"), False),
        (header(prefix="1"), header(), False),
        (header(exact="1"), {"queryParams": {"x": {"exact": "1"}}}, False),
        ({"withoutHeaders": {"x": {}}}, uri(prefix="/a"), False),
        ({"port": 80}, uri(prefix="/a"), False),
        ({"sourceLabels": {"app": "a"}}, {"sourceLabels": {"app": "a", "version": "v1"}}, True),
        ({"sourceLabels": {"app": "a"}}, {"sourceNamespace": "book"}, False),
        ({"gateways": ["front"]}, uri(prefix="/a"), False),
        ({"gateways": ["front", "mesh"]}, uri(prefix="/a"), True),
    ],
)
def test_a_match_is_shadowed_only_if_every_request_for_it_is_taken(first, second, is_shadowed):
    written = rules(route("a", match=[first]), route("a", match=[second]), gateways=["mesh", "front"])
    assert [each.code for each in said(written)] == ["ShadowedRule"] * is_shadowed


def test_a_long_list_of_rules_is_not_compared_pair_by_pair(monkeypatch):
    compared = []
    covers = shadowing.request_covers
    monkeypatch.setattr(shadowing, "request_covers", lambda *pair: compared.append(pair) or covers(*pair))
    alike = [path(regex=f".*/{n}") for n in range(300)]
    tenants = [route("a", match=[uri(prefix="/t") | header(exact=str(n))]) for n in (*range(300), 299)]
    assert said(rules(*alike)) == []
    assert [each.field for each in said(rules(*tenants))] == ["spec.http[300]"]
    assert len(compared) < 300 * shadowing.MOST_COMPARISONS

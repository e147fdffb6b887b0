"""A match and a retry policy read the same, whether a tool has the compiled value or Envoy's config."""

import pytest

from controlplane.model import words
from controlplane.model.route import (
    CLAIM,
    Forward,
    RequestMatch,
    Retries,
    Route,
    TextMatch,
    VirtualHost,
    WeightedCluster,
)
from controlplane.render.matches import route_match
from controlplane.render.routes import route_table
from meshctl.inputs.rendered import request_match_of, retries_of

PRESENT = TextMatch("present")


@pytest.mark.parametrize(
    ("match", "text"),
    [
        (RequestMatch(), "any request"),
        (RequestMatch(TextMatch("exact", "/A"), ignore_path_case=True), "path is /A in any case"),
        (RequestMatch(TextMatch("segments", "/a")), "path is within /a"),
        (RequestMatch(TextMatch("regex", "/a+"), query=(("q", PRESENT),)), "path matches /a+ and query q is present"),
        (
            RequestMatch(headers=((":method", TextMatch("exact", "PUT")),), without_headers=(("x", PRESENT),)),
            "method is PUT and not (header x is present)",
        ),
        (
            RequestMatch(without_headers=((f"{CLAIM}[a][b]", TextMatch("prefix", "c")),)),
            "not (@request.auth.claims[a][b] starts with c)",
        ),
    ],
)
def test_a_match(match, text):
    assert words.request_match(match) == text
    assert request_match_of(route_match(match)) == match


@pytest.mark.parametrize(
    ("retries", "text"),
    [
        (None, "none"),
        (Retries(), "2, on failures that are safe to retry"),
        (Retries(3, ("5xx",), (409,), 2 * 10**8, 10**9), "3 of 200ms each, on 5xx,409, with a backoff of 1s"),
        (
            Retries(1, (), (503,), on_another_host=False, in_other_localities=True),
            "1, on 503 (the same endpoint may be tried again) (also in other localities)",
        ),
    ],
)
def test_a_retry_policy(retries, text):
    route = Route("", Forward((WeightedCluster("a"),), retries=retries))
    [rendered] = route_table("a", VirtualHost("a", ("a",), (route,))).virtual_hosts[0].routes
    assert words.retry_policy(retries) == words.retry_policy(retries_of(rendered.route)) == text

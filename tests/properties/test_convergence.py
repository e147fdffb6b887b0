"""A model client ends up with the server's config, whatever the order of messages, rejections and reconnects."""

import pytest

from controlplane.xds.resources import RDS
from controlplane.xds.session import ROUTE_PATIENCE_SECONDS
from tests.support.session_histories import CATCH_UP, RECONNECT, REQUEST, RESPONSE, Link, histories
from tests.support.strategies import check_property

pytestmark = [pytest.mark.sotw_is_slow, pytest.mark.timeout(900)]  # A failure may shrink for five minutes.


@pytest.mark.parametrize("atomic", [False, True], ids=["applies-the-rest", "refuses-whole"])
@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_the_client_converges_through_rejections_and_reconnects(delta, atomic):
    rejections = []

    def converges(history):
        link = Link(delta, atomic)
        for edits, events in history:
            link.publish(*edits)
            for event in events:
                link.play(event)
        link.run_until_quiet()  # With bad resources still there: a rejection must not start a loop.
        link.config.fix_bad_resources()
        link.publish()
        link.run_until_quiet()
        link.assert_converged()
        rejections.append(link.client.rejections)

    check_property(
        converges, histories([*[REQUEST, RESPONSE] * 18, 0.5, 2, 15, RECONNECT], has_bad_resources=True), examples=108
    )
    assert sum(rejections) > len(rejections), "the client rejected too little to prove anything"


@pytest.mark.parametrize("delta", [True, False], ids=["delta", "sotw"])
def test_no_route_ever_uses_a_cluster_that_is_not_ready(delta):
    live_routes = []

    def makes_before_it_breaks(history):
        def check():
            assert not link.client.dangling_routes()
            live_routes.append(any(table["uses"] for table in link.client.held[RDS].values()))

        link, caught_up_at = Link(delta), 0
        for edits, events in history:
            link.publish(*edits)
            for event in events:
                link.play(0.05)
                link.play(event, check)
            if link.now > caught_up_at + ROUTE_PATIENCE_SECONDS - 1:  # The session would stop waiting for the client.
                link.play(CATCH_UP, check)
                caught_up_at = link.now
        link.run_until_quiet(check)
        link.assert_converged()

    check_property(makes_before_it_breaks, histories([REQUEST, RESPONSE], has_bad_resources=False), examples=108)
    assert sum(live_routes) > len(live_routes) / 4, "the client had routes too seldom to prove anything"

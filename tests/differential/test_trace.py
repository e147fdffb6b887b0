"""`trace` predicts what real Envoys do with generated requests under generated rules.

MESHCTL_TEST_REQUESTS says how many requests to generate, and MESHCTL_TEST_SEED which.
"""

import contextlib
import functools
import os
from collections import Counter

import pytest
import yaml

from meshctl.tools.trace.result import Ending
from tests.differential.calls import call
from tests.differential.comparison import Comparison
from tests.differential.dice import Dice
from tests.differential.gateway_api import as_grpc, with_gateway_api
from tests.differential.meshes import InCluster, OnFiles
from tests.differential.security import policies
from tests.differential.settings import settings
from tests.differential.traffic import traffic

REQUESTS = int(os.environ.get("MESHCTL_TEST_REQUESTS", "2000"))
SEED = int(os.environ.get("MESHCTL_TEST_SEED", "0"))
REQUESTS_FOR_EACH_SET_OF_RULES = 400
STATUSES = {None, 200, 301, 401, 403, 404, 503}
STAGES = {"authorization", "cluster", "endpoint", "fault", "listener", "protocol", "redirect", "rule", "token"}
MESHES = {"files": OnFiles, "cluster": InCluster, "on-demand": functools.partial(InCluster, on_demand=True)}


@pytest.fixture
def stage(request, tmp_path):
    with contextlib.closing(request.param(tmp_path)) as mesh:
        mesh.start()
        yield mesh


def rules_and_calls(dice, stage, turn, count, has_gateway_api):
    routing = traffic(dice, stage.certificate, stage.has_identities)
    if has_gateway_api:
        routing = with_gateway_api(dice, routing, stage.certificate, stage.has_identities)
    rules = [*routing, *policies(dice, stage.has_identities), settings(dice, turn)]
    return rules, [as_grpc(dice, call(dice, 0.45)) if has_gateway_api else call(dice) for _ in range(count)]


@pytest.mark.timeout(300 + REQUESTS / 10)
@pytest.mark.parametrize(
    ("stage", "requests", "has_gateway_api"),
    [
        pytest.param(OnFiles, REQUESTS_FOR_EACH_SET_OF_RULES, False, id="one-set-of-rules"),
        pytest.param(OnFiles, REQUESTS_FOR_EACH_SET_OF_RULES, True, id="one-set-of-routes"),
        *(
            pytest.param(stage, REQUESTS, has_gateway_api, id=name + suffix, marks=pytest.mark.slow)
            for name, stage in MESHES.items()
            for has_gateway_api, suffix in ((False, ""), (True, "-gateway-api"))
        ),
    ],
    indirect=["stage"],
)
def test_trace_predicts_every_request(stage, requests, has_gateway_api):
    outcomes, sent, routes = [], 0, set()
    for first in range(0, requests, REQUESTS_FOR_EACH_SET_OF_RULES):
        dice = Dice(f"{SEED}/{first}")
        turn, count = first // REQUESTS_FOR_EACH_SET_OF_RULES, min(REQUESTS_FOR_EACH_SET_OF_RULES, requests - first)
        rules, calls = rules_and_calls(dice, stage, turn, count, has_gateway_api)
        comparison = Comparison(stage, stage.replace(rules), rules, dice)
        results = [comparison.check(each) for each in calls]
        if reports := [report for _, report in results if report]:
            print(yaml.safe_dump_all(rules))
            heading = f"With the seed {SEED} and the rules below, {len(reports)} of {len(calls)} traces are wrong:"
            pytest.fail("\n\n".join([heading, *reports[:3]]), pytrace=False)
        outcomes += [outcome for outcome, _ in results]
        sent += comparison.sent
        routes |= {(key.kind, key.name.partition("-")[0]) for key in comparison.obeyed if key.kind.endswith("Route")}
    statuses, endings = Counter(each.status for each in outcomes), Counter(each.ending.value for each in outcomes)
    stages = Counter(each.cause.stage for each in outcomes if each.cause)
    print(f"{len(outcomes)} requests, {sent} with repeats", endings, statuses, stages, sorted(routes), sep="\n")

    if has_gateway_api:
        kinds = ("HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute") if requests >= 2000 else ("HTTPRoute",)
        assert routes >= {(kind, place) for kind in kinds for place in ("edge", "mesh")}
    if requests >= 2000:
        assert all(endings[each] > requests / 100 for each in Ending)
        assert endings[Ending.DELIVERED] > requests / 5
        assert statuses.keys() >= STATUSES and len(statuses) >= (10 if has_gateway_api else 12)
        assert stages.keys() >= STAGES - ({"fault"} if has_gateway_api else set())  # It has no fault injection.
        assert {each.pod.partition(".")[0] for each in outcomes} >= stage.workloads.keys() - {"ingress", "egress"}
        assert any(each.is_mutual_tls for each in outcomes) == stage.has_identities

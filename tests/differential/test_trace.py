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
from tests.differential.meshes import InCluster, OnFiles
from tests.differential.security import policies
from tests.differential.settings import settings
from tests.differential.traffic import traffic

REQUESTS = int(os.environ.get("MESHCTL_TEST_REQUESTS", "2000"))
SEED = int(os.environ.get("MESHCTL_TEST_SEED", "0"))
REQUESTS_FOR_EACH_SET_OF_RULES = 400
STATUSES = {None, 200, 301, 401, 403, 404, 503}
STAGES = {"authorization", "cluster", "endpoint", "fault", "listener", "protocol", "redirect", "rule", "token"}


@pytest.fixture
def stage(request, tmp_path):
    with contextlib.closing(request.param(tmp_path)) as mesh:
        mesh.start()
        yield mesh


@pytest.mark.timeout(300 + REQUESTS / 10)
@pytest.mark.parametrize(
    ("stage", "requests"),
    [
        pytest.param(OnFiles, REQUESTS_FOR_EACH_SET_OF_RULES, id="one-set-of-rules"),
        pytest.param(OnFiles, REQUESTS, id="files", marks=pytest.mark.slow),
        pytest.param(InCluster, REQUESTS, id="cluster", marks=pytest.mark.slow),
        pytest.param(functools.partial(InCluster, on_demand=True), REQUESTS, id="on-demand", marks=pytest.mark.slow),
    ],
    indirect=["stage"],
)
def test_trace_predicts_every_request(stage, requests):
    outcomes, sent = [], 0
    for first in range(0, requests, REQUESTS_FOR_EACH_SET_OF_RULES):
        dice = Dice(f"{SEED}/{first}")
        rules = [*traffic(dice, stage.certificate, stage.has_identities), *policies(dice, stage.has_identities)]
        rules.append(settings(dice, first // REQUESTS_FOR_EACH_SET_OF_RULES))
        calls = [call(dice) for _ in range(min(REQUESTS_FOR_EACH_SET_OF_RULES, requests - first))]
        comparison = Comparison(stage, stage.replace(rules), rules, dice)
        results = [comparison.check(each) for each in calls]
        if reports := [report for _, report in results if report]:
            print(yaml.safe_dump_all(rules))
            heading = f"With the seed {SEED} and the rules below, {len(reports)} of {len(calls)} traces are wrong:"
            pytest.fail("\n\n".join([heading, *reports[:3]]), pytrace=False)
        outcomes += [outcome for outcome, _ in results]
        sent += comparison.sent
    statuses, endings = Counter(each.status for each in outcomes), Counter(each.ending.value for each in outcomes)
    stages = Counter(each.cause.stage for each in outcomes if each.cause)
    print(f"{len(outcomes)} requests, {sent} with repeats", endings, statuses, stages, sep="\n")

    if requests >= 2000:
        assert all(endings[each] > requests / 100 for each in Ending)
        assert endings[Ending.DELIVERED] > requests / 5
        assert statuses.keys() >= STATUSES and len(statuses) >= 12
        assert stages.keys() >= STAGES
        assert {each.pod.partition(".")[0] for each in outcomes} >= stage.workloads.keys() - {"ingress", "egress"}
        assert any(each.is_mutual_tls for each in outcomes) == stage.has_identities

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support")

# The tests start meshctl hundreds of times, and compiling its source anew doubles the time that a start takes.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Every run tries the same examples, and nothing depends on the machine's speed or on an earlier run.
settings.register_profile(
    "derandomised",
    derandomize=True,
    max_examples=100,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    print_blob=True,
)
# pytest tests/properties --hypothesis-profile=explore --timeout=0
settings.register_profile("explore", settings.get_profile("derandomised"), derandomize=False, max_examples=2000)
settings.load_profile("derandomised")


def pytest_addoption(parser):
    parser.addoption("--require-components", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not (item.get_closest_marker("not_on_demand") and "[on-demand" in item.name)]
    for item in items:
        if item.get_closest_marker("sotw_is_slow") and "[sotw" in item.name:
            item.add_marker("slow")
        # Tests that share a mesh or a cluster go to one worker, so that it is started once.
        if (folder := item.path.relative_to(Path(__file__).parent).parts[0]) not in ("unit", "properties"):
            item.add_marker(pytest.mark.xdist_group(folder))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-components"):
        report.outcome = "failed"
        report.longrepr = f"not allowed to skip: {report.longrepr[2]}"
    return report

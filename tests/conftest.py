import pytest

pytest.register_assert_rewrite("tests.lab")


def pytest_addoption(parser):
    parser.addoption("--require-components", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-components"):
        report.outcome = "failed"
        report.longrepr = f"not allowed to skip: {report.longrepr[2]}"
    return report

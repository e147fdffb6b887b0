import contextlib

import pytest

from tests.haproxy.lab import Lab


@pytest.fixture(scope="package")
def _lab(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("haproxy"))) as lab:
        lab.start()
        yield lab


@pytest.fixture
def lab(_lab):
    """What a test passes to `apply` is deleted after it."""
    yield _lab
    _lab.reset()
    assert [event for event in _lab.control_plane.events() if "traceback" in event] == []
    assert [each.log.read_text() for each in _lab.nodes.values() if each.agent.poll() is not None] == []

import collections
import contextlib

import pytest

from tests.faults.mesh import URL, FaultMesh, pin
from tests.support.load import steady_load


@pytest.fixture(scope="package", params=["all", pytest.param("on-demand", marks=pytest.mark.slow)])
def _mesh(request, tmp_path_factory):
    on_demand = request.param == "on-demand"
    with contextlib.closing(FaultMesh(tmp_path_factory.mktemp("faults"), on_demand=on_demand)) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def mesh(_mesh):
    """Under load that goes to reviews-v1 at first. No request may fail, and config must end as if nothing had."""
    _mesh.api.apply(*pin("v1"))
    _mesh.await_pods("reviews-v1")
    earlier = len(_mesh.control_plane.events())
    with (
        steady_load(lambda: _mesh["client"].get(URL), 1, 0.02) as delta,
        steady_load(lambda: _mesh["shop"].get(URL), 1, 0.02) as sotw,
    ):
        yield _mesh
        _mesh.relay.recover()
        _mesh.await_fresh_config()
    print(outcomes := collections.Counter([*delta, *sotw]))
    assert outcomes.keys() == {200}
    tracebacks = [event["traceback"] for event in _mesh.control_plane.events()[earlier:] if "traceback" in event]
    assert [each for each in tracebacks if "a bug that a test put here" not in each] == []

import pytest

from tests.support.mesh import BookMesh


@pytest.fixture(scope="session", params=["delta", "sotw", pytest.param("on-demand", marks=pytest.mark.slow)])
def _book_mesh(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"mesh-{request.param}")
    mesh = BookMesh(folder, sotw=request.param == "sotw", on_demand=request.param == "on-demand")
    try:
        mesh.start()
        yield mesh
    finally:
        mesh.close()


@pytest.fixture
def mesh(_book_mesh):
    """The shared mesh with its base config, for each way of discovery.

    A test fails if an Envoy rejects anything, or finds a deprecated field.
    """
    _book_mesh.apply()
    _book_mesh.allowed_rejections = ()
    earlier = len(_book_mesh.control_plane.events())
    yield _book_mesh
    events = _book_mesh.control_plane.events()[earlier:]
    rejections = [event for event in events if event["message"] == "a proxy rejected an update"]
    assert [event for event in rejections if event["type"] not in _book_mesh.allowed_rejections] == []
    assert [event for event in events if "traceback" in event] == []
    assert [proxy.name for proxy in _book_mesh.proxies if any(proxy.stats("deprecated_feature_use").values())] == []


@pytest.fixture
def client(mesh):
    return mesh["productpage-v1"]

import pytest

from tests.support.mesh import BookMesh


@pytest.fixture(scope="session", params=["delta", "sotw"])
def _book_mesh(request, tmp_path_factory):
    mesh = BookMesh(tmp_path_factory.mktemp(f"mesh-{request.param}"), sotw=request.param == "sotw")
    try:
        mesh.start()
        yield mesh
    finally:
        mesh.close()


@pytest.fixture
def mesh(_book_mesh):
    """The shared mesh with its base config, once for each xDS protocol. A test fails if an Envoy rejects anything."""
    _book_mesh.apply()
    _book_mesh.allowed_rejections = ()
    earlier = len(_book_mesh.control_plane.events())
    yield _book_mesh
    events = _book_mesh.control_plane.events()[earlier:]
    rejections = [event for event in events if event["message"] == "a proxy rejected an update"]
    assert [event for event in rejections if event["type"] not in _book_mesh.allowed_rejections] == []
    assert [event for event in events if "traceback" in event] == []


@pytest.fixture
def client(mesh):
    return mesh["productpage-v1"]

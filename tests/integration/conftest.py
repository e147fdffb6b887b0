import contextlib

import pytest

from tests.support.control_plane import on_loopback
from tests.support.gateway_api import install_crds
from tests.support.objects import port, service
from tests.support.plain_mesh import PlainMesh
from tests.support.secure_mesh import SecureMesh


@pytest.fixture(scope="session")
def _secure_mesh(tmp_path_factory):
    with contextlib.closing(SecureMesh(tmp_path_factory.mktemp("secure-mesh"))) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def secure_mesh(_secure_mesh):
    """A mesh with mutual TLS on a real API server. What a test passes to `apply` is deleted after it."""
    with _secure_mesh.for_one_test():
        yield _secure_mesh


@pytest.fixture(scope="session")
def _gateway_api_crds(_secure_mesh):
    install_crds(_secure_mesh.api)


@pytest.fixture
def gateway_api_mesh(_gateway_api_crds, secure_mesh):
    """The same with the Gateway API. A Gateway can bind to its gateway by the Service `ingress`."""
    secure_mesh.apply(
        service("ingress", None, [port("http", 18080)], "istio-system", selector={"istio": "ingressgateway"})
    )
    return secure_mesh


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    with contextlib.closing(PlainMesh(tmp_path_factory.mktemp("cluster"))) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def cluster(_cluster):
    """A mesh with no TLS on a real API server, with no traffic rules."""
    _cluster.reset()
    return _cluster


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").mkdir()
    return tmp_path / "config"


@pytest.fixture
def serve(tmp_path):
    """Starts `meshctl serve` with these flags on the host's loopback."""
    started = []

    def start(*flags, **options):
        started.append(on_loopback(tmp_path, *flags, **options))
        started[-1].wait_until_ready()
        return started[-1]

    yield start
    for control_plane in started:
        control_plane.kill()

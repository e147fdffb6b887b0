import pytest

from meshctl.sandbox.namespace import Namespace
from tests.lab.api_server import ApiServer
from tests.lab.components import require_namespaces
from tests.lab.installation import Site


@pytest.fixture(scope="session")
def _site(tmp_path_factory):
    require_namespaces()
    namespace = Namespace()
    try:
        yield Site(ApiServer(namespace, tmp_path_factory.mktemp("installation")))
    finally:
        namespace.close()


@pytest.fixture
def site(_site):
    _site.clear()
    return _site

import pytest

from tests.cluster.installation import install, is_installed
from tests.support.node import require_node, running_node
from tests.support.node_build import build_meshctl_image


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    """One cluster of two nodes for the whole package, because a boot costs more than a second kubelet does."""
    require_node()
    image = build_meshctl_image(tmp_path_factory.mktemp("build"))
    with running_node(tmp_path_factory.mktemp("node"), [image], nodes=2) as node:
        yield node


@pytest.fixture(scope="module")
def mesh(node):
    """The node with meshctl installed, whichever tests ran before."""
    if not is_installed(node):
        install(node)
    return node

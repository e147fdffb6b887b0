import pytest

from tests.cluster import tutorial

pytestmark = pytest.mark.timeout(900)


def test_the_tutorial(node, tmp_path):
    tutorial.follow(node, tutorial.steps(), tmp_path)

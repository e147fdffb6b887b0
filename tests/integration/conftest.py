import pytest

from tests.lab.control_plane import on_loopback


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

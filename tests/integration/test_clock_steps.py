"""The control plane's clock steps. The proxies keep the machine's, as they do when only its node's clock is wrong."""

import contextlib
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from meshctl.demo.sandbox import HUB_V4
from tests.integration.test_identity import certificate_of
from tests.support import stepped_clock
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.mesh import XDS
from tests.support.secure_mesh import XDS_TLS


class SteppedReplica(ControlPlane):
    def __init__(self, mesh, folder, hours):
        self._file = folder / "clock"
        self.step_to(hours)
        program = sys.executable, "-P", stepped_clock.__file__, str(self._file)
        flags = "--kubeconfig", mesh.api.kubeconfig, "--xds-tls", XDS_TLS
        super().__init__(mesh.network.hub, folder, XDS, *flags, program=program)

    def step_to(self, hours):
        self._ahead = timedelta(hours=hours)
        self._file.with_suffix(".next").write_text(str(self._ahead.total_seconds()))
        self._file.with_suffix(".next").replace(self._file)

    def is_current(self, certificate):
        """Whether it is valid by this replica's clock, for no longer than a new one."""
        now = datetime.now(UTC) + self._ahead
        return certificate.not_valid_before_utc < now < certificate.not_valid_after_utc < now + timedelta(hours=24)

    def certificate(self):
        return x509.load_pem_x509_certificate(
            self.namespace.call(lambda: ssl.get_server_certificate((HUB_V4, 15012))).encode()
        )


@contextlib.contextmanager
def stopped(control_plane):
    control_plane.process.terminate()
    control_plane.process.wait(30)
    try:
        yield
    finally:
        control_plane.start()
        control_plane.wait_until_ready()


@pytest.fixture
def replica(secure_mesh, tmp_path):
    """The mesh's only one, which starts with its clock 25 hours behind: before the CA was made."""
    with stopped(secure_mesh.control_plane):
        replica = SteppedReplica(secure_mesh, tmp_path, -25)
        yield replica
        replica.process.terminate()
        replica.process.wait(30)


def test_certificates_and_readiness_follow_the_clock(secure_mesh, replica):
    def await_certificates():
        eventually(lambda: replica.is_current(replica.certificate()), 60)
        for name in ("client", "reviews-v1", "shop"):
            eventually(lambda name=name: replica.is_current(certificate_of(secure_mesh[name])), 60)

    eventually(lambda: [each for each in replica.events(level="error") if "not valid yet" in each["message"]], 60)
    assert replica.get("/ready")[0] == 503
    replica.step_to(0)
    replica.wait_until_ready()
    replica.wait_until_synced([each.name for each in secure_mesh.proxies])

    replica.step_to(25)
    await_certificates()
    # A peer whose clock has not stepped takes the new ones too.
    assert certificate_of(secure_mesh["client"]).not_valid_before_utc < datetime.now(UTC)
    assert replica.certificate().not_valid_before_utc < datetime.now(UTC)
    assert secure_mesh["client"].get("http://reviews:9080/").status == 200

    replica.step_to(0)
    await_certificates()

    before = certificate_of(secure_mesh["client"])
    for hours, reason in ((-25, "is not valid yet"), (11 * 365 * 24, "has expired")):
        replica.step_to(hours)
        eventually(lambda reason=reason: reason in replica.get("/ready")[1], 60)
        assert (replica.get("/ready")[0], replica.metric("meshctl_ready")) == (503, 0)
    assert certificate_of(secure_mesh["client"]) == before
    replica.step_to(0)
    replica.wait_until_ready()
    assert not [each for each in replica.events() if "traceback" in each]

"""An offer to upgrade that the application ignores opens no way past a policy."""

import pytest

from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import port, service
from tests.support.policies import listening, policy, rule

pytestmark = pytest.mark.sotw_is_slow
OFFER = "GET /open HTTP/1.1\r\nHost: guarded\r\nConnection: Upgrade\r\nUpgrade: {}\r\n\r\n"
NEXT = "GET /shut HTTP/1.1\r\nHost: guarded\r\nConnection: close\r\n\r\n"


def test_a_request_behind_an_ignored_offer_does_not_reach_the_application(mesh, client):
    paths = []

    class Application(echo.Http1):
        def do_GET(self):
            paths.append(self.path)
            self.answer()

    def seen(host, offer):
        paths.clear()
        with mesh["outside"].connect(host, 6100) as connection:
            connection.sendall((OFFER.format(offer) + NEXT).encode())
            while connection.recv(65536):
                pass
        return [*paths]

    with listening(mesh["ratings-v1"], {6100: Application}), listening(mesh["legacy-v1"], {6100: Application}):
        guarded = service("guarded", "10.96.0.32", [port("http", 6100)], selector={"app": "ratings"})
        mesh.apply(guarded, policy("shut", rule(paths=["/shut"], ports=["6100"]), action="DENY"))
        eventually(lambda: client.get("http://guarded:6100/shut").status == 403)
        assert seen("legacy-v1", "tcp") == ["/open", "/shut"]  # It has no sidecar.
        assert [seen("ratings-v1", offer) for offer in ("tcp", "SPDY/3.1")] == [["/open"]] * 2

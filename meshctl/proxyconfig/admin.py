"""One request to Envoy's admin API."""

import http.client
import socket

from meshctl.errors import CommandError
from meshctl.proxyconfig.dump import Dump

TIMEOUT_SECONDS = 30.0


def read_dump(connected: socket.socket, path: str, where: str) -> Dump:
    """The caller brings the connection, so no HTTP_PROXY and no redirect can send the request elsewhere."""
    connected.settimeout(TIMEOUT_SECONDS)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = connected
    try:
        connection.request("GET", path)
        with connection.getresponse() as response:
            if response.status != http.HTTPStatus.OK:
                answer = f"{response.status} {response.reason}"
                raise CommandError(f"{where} answered {answer} to GET {path}: is that Envoy's admin port?")
            body = response.read()
    except TimeoutError:
        raise CommandError(f"{where} did not answer within {TIMEOUT_SECONDS:g} s") from None
    except (OSError, http.client.IncompleteRead):
        raise CommandError(f"{where} closed the connection without a full answer") from None
    except http.client.HTTPException:
        raise CommandError(f"{where} does not speak HTTP: is that Envoy's admin port?") from None
    return Dump(body, f"the answer of {where}")

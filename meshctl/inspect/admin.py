"""One request to Envoy's admin API."""

import http.client
import socket

from meshctl.errors import CommandError

TIMEOUT_SECONDS = 30.0


def request(connected: socket.socket, method: str, path: str, where: str, token: str = "") -> bytes:
    """The caller brings the connection, so no HTTP_PROXY and no redirect can send the request elsewhere."""
    connected.settimeout(TIMEOUT_SECONDS)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = connected
    try:
        connection.request(method, path, headers={"authorization": f"Bearer {token}"} if token else {})
        with connection.getresponse() as response:
            if response.status == http.HTTPStatus.UNAUTHORIZED:
                raise CommandError(f"{where} wants a token, as a node's Envoy does: name it as node/NAME")
            if response.status != http.HTTPStatus.OK:
                answer = f"{response.status} {response.reason}"
                raise CommandError(f"{where} answered {answer} to {method} {path}: is that Envoy's admin port?")
            return response.read()
    except TimeoutError:
        raise CommandError(f"{where} did not answer within {TIMEOUT_SECONDS:g} s") from None
    except (OSError, http.client.IncompleteRead):
        raise CommandError(f"{where} closed the connection without a full answer") from None
    except http.client.HTTPException:
        raise CommandError(f"{where} does not speak HTTP: is that Envoy's admin port?") from None

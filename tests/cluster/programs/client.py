"""client.py get|expect URL, or load|reconnect URL...: prints answers as JSON. A failed connection has status 0."""

import http.client
import json
import sys
import threading
import time
from urllib.parse import urlsplit

MAX_LOAD_SECONDS = 600
PAUSE_SECONDS = 0.1


def connect(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)


def ask(connection, url):
    try:
        connection.request("GET", urlsplit(url)._replace(scheme="", netloc="").geturl() or "/")
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return 0, type(error).__name__


def load(urls, keeps):
    """Until standard input closes, each URL is asked over new connections, and if `keeps` over one that is kept."""
    stop, printing = threading.Event(), threading.Lock()

    def repeat(url, keep):
        connection, deadline = connect(url), time.monotonic() + MAX_LOAD_SECONDS
        while time.monotonic() < deadline and not stop.wait(PAUSE_SECONDS):
            answer = ask(connection, url)
            with printing:
                print(json.dumps([url, *answer, time.strftime("%X")]), flush=True)
            if not keep:
                connection.close()

    for url in urls:
        for keep in (keeps, False):
            threading.Thread(target=repeat, args=(url, keep)).start()
    sys.stdin.read()
    stop.set()


if __name__ == "__main__":
    if sys.argv[1] in ("load", "reconnect"):
        load(sys.argv[2:], keeps=sys.argv[1] == "load")
    else:
        answer = ask(connect(sys.argv[2]), sys.argv[2])
        print(json.dumps(answer))
        sys.exit(sys.argv[1] == "expect" and answer[0] != 200)

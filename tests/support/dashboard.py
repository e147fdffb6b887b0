"""`meshctl dashboard` in a network namespace, and its page in a browser."""

import contextlib
import http.client
import json
import re
import sys
from urllib.parse import urlsplit

from tests.support.browser import Browser
from tests.support.components import eventually


class Dashboard:
    def __init__(self, namespace, folder, *flags, program=(sys.executable, "-m", "meshctl"), **options):
        self._namespace, self.log = namespace, folder / "dashboard.log"
        self.log.write_text("")
        self.process = namespace.spawn([*program, "dashboard", "--no-browser", *map(str, flags)], self.log, **options)
        eventually(lambda: "http://" in self.log.read_text() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log.read_text()
        self.url = address_in(self.log.read_text())
        self.port, self.home = urlsplit(self.url).port, urlsplit(self.url).path.rstrip("/")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0
        assert len(self.log.read_text().splitlines()) == 1, self.log.read_text()

    @contextlib.contextmanager
    def response(self, path, method="GET", body=None, home=None, **headers):
        path = (self.home if home is None else home) + path
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            self._namespace.call(connection.connect)
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            with connection.getresponse() as response:
                yield response

    def status(self, *arguments, **headers):
        with self.response(*arguments, **headers) as response:
            return response.status

    def wait_for(self, topic, check=lambda _: True, seconds=30):
        """Listen as a page does, until the topic passes the check."""
        latest = {}

        def passes():
            event = re.fullmatch(r"event: (\w+)\n", stream.readline().decode())
            if event:
                latest[event[1]] = json.loads(stream.readline().removeprefix(b"data: "))
            assert topic in latest and check(latest[topic]), latest
            return True

        with self.response("/api/events") as stream:
            eventually(passes, seconds)
        return latest[topic]


def address_in(output):
    return re.search(r"The dashboard is at (http://127\.0\.0\.1:\d+/\w+/)", output)[1]


def card(name, namespace="book"):
    return f'.card[data-key="{name}.{namespace}.svc.cluster.local"]'


class Page(Browser):
    def load(self, url):
        self.open(url)
        self.origin = url.partition("#")[0]
        eventually(lambda: self.texts("#summary b"))

    def edges(self, look=""):
        """Each as its two ends, such as ("productpage", "reviews v1")."""

        def name(place):
            return f"{re.split('[.]', place[0].rpartition('/')[2])[0]} {place[1]}".strip()

        keys = self.each(f"#edges .edge{look}", "(each) => JSON.parse(each.dataset.key)")
        return {tuple(map(name, key)) for key in keys}

    def trace(self, caller, url, headers=""):
        if not self.texts("#trace"):
            self.click('[data-action="trace"]')
        for name, text in (("caller", caller), ("headers", headers), ("url", url)):
            self.fill(f'#trace [name="{name}"]', text)
        self.press("Enter")

    def assert_well_behaved(self):
        self.run("() => {}")  # Takes in what has happened since the last call.
        assert self.complaints == []
        assert self.requests and [url for url in self.requests if not url.startswith(self.origin)] == []

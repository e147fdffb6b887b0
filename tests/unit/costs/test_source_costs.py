"""What it costs to list large objects, and to refuse a file that is past a limit."""

import asyncio
import contextlib
import json
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from controlplane.config.keys import SECRET
from controlplane.config.kinds import kind_of
from controlplane.config.schema import limits
from controlplane.config.schema.documents import SyntaxProblem, read_documents
from controlplane.kube.client import KubeClient
from controlplane.sources.file_set import MAX_FILE_BYTES, read_limited
from controlplane.sources.kubernetes import KubernetesSource
from meshctl.inputs.cluster import read_cluster
from meshctl.kube import KubeCluster
from tests.support import certificates
from tests.support.objects import secret
from tests.support.work import steps

MIB = 2**20
SECRETS = kind_of(SECRET.key("", ""))
SMALL, LARGE = 20, 100


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Of a server that has small Secrets, then Secrets of a MiB, and last one with a certificate."""
    folder = tmp_path_factory.mktemp("cluster")
    blob = b"x" * MIB
    pair = secret("site", certificates.make(folder, "a.test").entries())
    head = b'{"metadata": {"name": "s%d", "namespace": "a"}, "data": {"blob": "'
    items = [(head % number, blob * (number >= SMALL), b'"}}') for number in range(SMALL + LARGE)]
    items.append((json.dumps(pair).encode(),))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = dict(parse_qsl(urlsplit(self.path).query))
            start = int(query.get("continue", 0))
            end = start + int(query.get("limit", 0))
            metadata = {"resourceVersion": "1", "continue": str(end) if end < len(items) else ""}
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b'{"kind": "SecretList", "metadata": %s, "items": [' % json.dumps(metadata).encode())
                for number, item in enumerate(items[start:end]):
                    self.wfile.writelines((b"," if number else b"", *item))
                self.wfile.write(b"]}")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        content = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(content))
        yield str(folder / "kubeconfig")
        server.shutdown()


def listed_by_server(kubeconfig):
    async def first_list():
        published, loaded = {}, asyncio.Event()
        async with KubeClient(kubeconfig, None) as client:
            running = asyncio.create_task(KubernetesSource(client, [SECRETS]).run(published.update, loaded.set))
            await loaded.wait()
            running.cancel()
        return published

    return asyncio.run(first_list())


def listed_by_command(kubeconfig):
    return read_cluster(KubeCluster(kubeconfig, None), [SECRETS], [], "istio-system").objects


@pytest.mark.parametrize("listed", [listed_by_server, listed_by_command])
def test_a_list_of_large_objects_is_never_held_whole(listed, kubeconfig):
    objects = {}
    assert peak_bytes(lambda: objects.update(listed(kubeconfig))) < 0.8 * LARGE * MIB
    assert len(objects) == SMALL + LARGE + 1
    assert objects[SECRET.key("istio-system", "site")].value.hosts == ("a.test",)


DOCUMENTS = b"---\nkind: A\nspec: {hosts: [a, b], port: 1}\n" * 500


def refuse(content, most):
    with pytest.raises(SyntaxProblem, match=f"more than {most:,}"):
        read_documents(content)


@pytest.mark.parametrize(
    ("limit", "most", "last"),
    [
        ("MAX_FILE_DOCUMENTS", 500, b"a: 1"),
        ("MAX_FILE_VALUES", 3500, b"a: 1"),
        ("MAX_FILE_CHARACTERS", 12_000, b"a: " + b"x" * 5000),
        ("MAX_ALIASED_VALUES", 2, b"a: &a [1, 2]\nb: *a"),
        ("MAX_VALUES", 10, b"[1,2,3,4,5,6,7,8,9,10]"),
        ("MAX_CHARACTERS", 100, b"a: " + b"x" * 100),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_is_built_of_a_file_that_passes_a_limit_at_its_end(limit, most, last, monkeypatch):
    monkeypatch.setattr(limits, limit, most)
    content = DOCUMENTS + b"---\n" + last
    assert peak_bytes(lambda: refuse(content, most)) < peak_bytes(lambda: read_documents(DOCUMENTS)) / 8


@pytest.mark.parametrize(("limit", "most"), [("MAX_FILE_DOCUMENTS", 400), ("MAX_FILE_VALUES", 2500)])
def test_a_file_that_is_clearly_past_a_total_is_not_counted_value_by_value(limit, most, monkeypatch):
    reading = steps(lambda: read_documents(DOCUMENTS))
    monkeypatch.setattr(limits, limit, most)
    assert steps(lambda: refuse(DOCUMENTS, most)) < reading / 20


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (tmp_path / "large.yaml").open("w+b") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
        with pytest.raises(SyntaxProblem, match="larger than 64 MiB"):
            read_limited(stream)
        assert stream.tell() == 0

"""What the tests do in a namespace of the cluster."""

import contextlib
import json
import sys
import threading
from collections import Counter

from tests.cluster import objects
from tests.support.components import eventually

PATIENCE = 180
TIMEOUT = f"--timeout={PATIENCE}s"
_CLIENT = (sys.executable, objects.PROGRAMS / "client.py")


class Workloads:
    def __init__(self, node, namespace):
        self.node = node
        self.namespace = namespace

    def kubectl(self, *arguments, stdin=""):
        return self.node.kubectl("--namespace", self.namespace, *arguments, stdin=stdin)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def pods(self, *options):
        return {pod["metadata"]["name"] for pod in self.get("pods", *options)["items"]}

    def apply(self, *items):
        self.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    def wait(self, *arguments):
        """Run `kubectl wait` or `kubectl rollout status`, and on failure say what became of the pods."""
        done = self.node.run("kubectl", "--namespace", self.namespace, *arguments, TIMEOUT)
        assert done.returncode == 0, done.stderr + self.kubectl("get", "pods") + self.kubectl("events")

    def run(self, pod, program, *arguments, stdin=""):
        return json.loads(self.kubectl(*_exec(pod, program), *arguments, stdin=stdin))

    def start(self, pod, program, *arguments):
        return self.node.start("kubectl", "--namespace", self.namespace, *_exec(pod, program), *arguments, stderr=None)

    def fetch(self, pod, url):
        """The status, which is 0 if the connection failed, and the body."""
        return tuple(self.run(pod, "client.py", "get", url))

    def await_status(self, pod, url, status):
        def check():
            answer = self.fetch(pod, url)
            assert answer[0] == status, answer
            return answer

        return eventually(check, PATIENCE)[1]

    @contextlib.contextmanager
    def steady_load(self, pod, *urls, keeps_connections=True):
        """Up to 20 requests a second for each URL, from before the block until after it. None may fail."""
        for url in urls:
            self.await_status(pod, url, 200)
        mode = "load" if keeps_connections else "reconnect"
        with _failing_none(self.start(pod, "client.py", mode, *urls), urls) as load:
            yield load

    @contextlib.contextmanager
    def replacing_pods(self, *deployments):
        """The block changes the Deployments. Afterwards their old pods have gone, not merely begun to."""
        old = set()
        for deployment in deployments:
            labels = self.get("deployment", deployment)["spec"]["selector"]["matchLabels"]
            old |= self.pods("--selector", ",".join(f"{key}={value}" for key, value in labels.items()))
        yield
        for deployment in deployments:
            self.wait("rollout", "status", f"deployment/{deployment}")
        self.wait("wait", "--for=delete", *(f"pod/{name}" for name in old))

    def restart(self, deployment):
        with self.replacing_pods(deployment):
            self.kubectl("rollout", "restart", f"deployment/{deployment}")


def fetch_from_outside(node, url):
    return tuple(json.loads(node.outside.run(*_CLIENT, "get", url).stdout))


@contextlib.contextmanager
def load_from_outside(node, *urls):
    """Like `Workloads.steady_load`, from the machine outside the cluster, where no sidecar retries what fails."""
    eventually(lambda: all(fetch_from_outside(node, url)[0] == 200 for url in urls), PATIENCE)
    with _failing_none(node.outside.start(*_CLIENT, "load", *urls, stderr=None), urls) as load:
        yield load


@contextlib.contextmanager
def _failing_none(process, urls):
    with process:
        load = Load(process, urls)
        try:
            load.await_more()
            yield load
            load.await_more()
        finally:
            load.stop()
            failed = [answer for answer in load.answers if answer[1] != 200]
            print(f"{len(load.answers)} requests, of which these failed: {failed}")
    assert process.returncode == 0
    assert failed == []


class Load:
    def __init__(self, process, urls):
        self.answers = []
        self._process = process
        self._urls = urls
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            self.answers.append(json.loads(line) if line.startswith("[") else ["kubectl", 0, line])

    def await_more(self, count=20):
        start = len(self.answers)

        def arrived():
            counts = Counter(url for url, *_ in self.answers[start:])
            return all(counts[url] >= count for url in self._urls)

        eventually(arrived, PATIENCE)

    def servers(self):
        return {body for _, status, body, *_ in self.answers if status == 200}

    def stop(self):
        self._process.stdin.close()
        self._reader.join()


def _exec(pod, program):
    return ["exec", "--stdin", "--quiet", pod, "--", "python", f"/programs/{program}"]


@contextlib.contextmanager
def injected_namespace(node, name, *items):
    """A namespace labelled for injection, in which the pods among `items` are ready."""
    workloads = Workloads(node, name)
    node.kubectl("create", "namespace", name)
    try:
        node.kubectl("label", "namespace", name, "istio-injection=enabled")
        eventually(lambda: workloads.get("serviceaccount", "default"), PATIENCE)
        workloads.apply(objects.programs(), *items)
        workloads.wait("wait", "--for=condition=Ready", "pods", "--all")
        yield workloads
    finally:
        node.kubectl("delete", "namespace", name, "--wait=false")

"""A real API server in a private network that this process joins, and a client quick enough to fill it."""

import asyncio
import contextlib
import ctypes
import os
import resource
import shutil
import ssl
import tempfile
from pathlib import Path

import aiohttp
import msgspec

from controlplane.config.kinds import KINDS
from meshctl.demo.sandbox import CLONE_NEWNET, Namespace, enter_user_namespace, may_make_networks
from tests.support.api_server import ApiServer

ROOT = Path(__file__).parents[1]
MANIFESTS = ROOT / "manifests"
WRITERS = 16
_PLURALS = {kind.name: kind.plural for kind in KINDS}


class Failure(Exception):
    """Ends one measurement, with a reason that needs no traceback."""


def collection(api_version, kind, namespace=None):
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{_PLURALS.get(kind) or kind.lower() + 's'}"


def collection_of(manifest):
    return collection(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))


def path_of(manifest):
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


async def in_parallel(function, items):
    """The results, in order, with `WRITERS` calls under way at a time."""
    numbered, results = enumerate(items), {}

    async def work():
        for number, item in numbered:
            results[number] = await function(item)

    await asyncio.gather(*(work() for _ in range(WRITERS)))
    return [results[number] for number in sorted(results)]


class Cluster:
    def __init__(self, api, session, logs):
        self.api, self.network, self.logs, self._session = api, api.namespace, logs, session

    async def call(self, method, path, body=None, tolerate=()):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else msgspec.json.encode(body)
        async with self._session.request(method, path, data=data, headers={"Content-Type": media}) as response:
            content = await response.read()
        if response.status >= 400 and response.status not in tolerate:
            raise Failure(f"{method} {path}: {content.decode()[:500]}")
        return msgspec.json.decode(content)

    async def create(self, manifest):
        await self.call("POST", collection_of(manifest), manifest)
        if manifest["kind"] == "Pod":  # There is no kubelet to report on it.
            await self.update_status(manifest)

    async def update(self, manifest):
        await self.call("PATCH", path_of(manifest), manifest)

    async def update_status(self, manifest):
        await self.call("PATCH", f"{path_of(manifest)}/status", {"status": manifest["status"]})

    async def put(self, manifest):
        if (await self.call("PATCH", path_of(manifest), manifest, tolerate=[404]))["kind"] == "Status":
            await self.create(manifest)

    async def delete(self, manifest):
        await self.call("DELETE", f"{path_of(manifest)}?gracePeriodSeconds=0", tolerate=[404])

    async def items(self, path):
        found = await self.call("GET", path)
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [kind | item for item in found["items"]]

    async def watch(self, path, on_write):
        """Calls `on_write` with each object that is written in this collection, until cancelled."""
        version = (await self.call("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"]
        while True:  # The API server ends a watch that falls behind.
            async with self._session.get(f"{path}?watch=1&resourceVersion={version}") as response:
                async for line in response.content:
                    written = msgspec.json.decode(line).get("object", {})
                    # After an error, no version asks for every object again.
                    if version := written.get("metadata", {}).get("resourceVersion", ""):
                        on_write(written)
            await asyncio.sleep(0.1)

    async def token(self, namespace, account, **spec):
        path = f"{collection('v1', 'ServiceAccount', namespace)}/{account}/token"
        return (await self.call("POST", path, {"spec": {"expirationSeconds": 86400, **spec}}))["status"]["token"]


@contextlib.contextmanager
def private_api_server():
    """Moves this thread into a new network, where every port is free and nothing else can be reached."""
    if missing := [name for name in ("etcd", "kube-apiserver", "kubectl", "ip") if not shutil.which(name)]:
        raise Failure(f"{', '.join(missing)} must be on PATH; `make components` installs them")
    if not may_make_networks():
        enter_user_namespace()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # In memory, etcd's syncs add no noise to the timings.
    in_memory = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**31
    with (
        tempfile.TemporaryDirectory(prefix="meshctl-bench-", dir="/dev/shm" if in_memory else None) as folder,
        contextlib.closing(Namespace()) as network,
    ):
        with Path(f"/proc/self/task/{network.thread_id}/ns/net").open() as target:
            if ctypes.CDLL(None, use_errno=True).setns(target.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        api = ApiServer(network, Path(folder))
        api.install_crds(MANIFESTS)
        yield api


def clear_logs(logs):
    logs.mkdir(parents=True, exist_ok=True)
    for name in ("meshctl", "istiod", "istiod-tuned", "envoy"):
        (logs / f"{name}.log").unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def connected(api, logs):
    async with aiohttp.ClientSession(
        api.url,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=api.ca_bundle)),
        headers={"Authorization": f"Bearer {api.token}", "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        yield Cluster(api, session, logs)

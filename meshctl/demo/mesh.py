"""Starts the control plane, and each pod of workloads.yaml in a network namespace behind its Envoy."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from controlplane import ports
from meshctl.addresses import HostPort
from meshctl.agent import netfilter
from meshctl.agent.netfilter import Capture
from meshctl.agent.options import ProxyIdentity
from meshctl.demo.bookshop import PORT as APPLICATION_PORT
from meshctl.demo.machine import DemoFolder, last_line
from meshctl.demo.sandbox import HUB_V4, Namespace, Network, connect
from meshctl.errors import CommandError

XDS = HostPort(HUB_V4, ports.XDS_PLAINTEXT)
GATEWAY_PORT = 8080
# A user namespace has one uid, so a mark has to tell Envoy from the application.
PROXY_MARK = 1337
DRAIN_SECONDS = 5
START_SECONDS = 120
# -P keeps the files of the current folder from being imported in place of ours.
PYTHON = (sys.executable, "-P", "-m")


class SandboxPod(NamedTuple):
    workload: ProxyIdentity
    namespace: Namespace


class DemoMesh:
    def __init__(self, folder: DemoFolder) -> None:
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.paths = (str(folder.workloads), str(folder.rules))
        self.network = Network()
        self.pods: list[SandboxPod] = []
        self._services: list[dict[str, Any]] = []

    def close(self) -> None:
        self.network.close()

    async def start(self, envoy: str, sotw: bool) -> None:
        serve = [*PYTHON, "meshctl", "serve", "--xds-plaintext", str(XDS)]
        serve += [f"--config={path}" for path in self.paths]
        self._spawn("control-plane", self.network.hub, serve)

        objects = list(yaml.safe_load_all(self._folder.workloads.read_text()))
        self._services = [item for item in objects if item["kind"] == "Service"]
        addresses = {
            f"{item['metadata']['name'].upper()}_SERVICE_HOST": item["spec"]["clusterIP"] for item in self._services
        }
        for workload in (_workload(item) for item in objects if item["kind"] == "Pod"):
            self._start_pod(workload, sotw, {**os.environ, **addresses})
            await asyncio.sleep(0)  # Lets a Ctrl-C through.

        # An Envoy that finds no server backs off, which would only slow the start.
        await self._listening("the control plane", self.network.hub, XDS)
        for workload, namespace in self.pods:
            argv = [envoy, "-c", str(self._bootstrap_path(workload)), "--concurrency", "1", "--disable-hot-restart"]
            argv += ["--drain-time-s", str(DRAIN_SECONDS), "--drain-strategy", "immediate"]
            self._spawn(f"{workload.name}-envoy", namespace, [*argv, "--log-level", "warn"])
        for workload, namespace in self.pods:
            # Envoy opens its listeners once it has its whole configuration.
            expected = (GATEWAY_PORT,) if workload.gateway else (APPLICATION_PORT, ports.PROXY_READINESS)
            for port in expected:
                await self._listening(workload.name, namespace, HostPort("127.0.0.1", port))

    def services_of(self, workload: ProxyIdentity) -> list[str]:
        return [
            service["metadata"]["name"]
            for service in self._services
            if service["metadata"]["namespace"] == workload.namespace
            and service["spec"]["selector"].items() <= workload.labels.items()
        ]

    async def supervise(self) -> None:
        """Fail as soon as any process ends."""
        while True:
            for name, process in self._processes.items():
                if (status := process.poll()) is not None:
                    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                    raise CommandError(f"{name} {how}; its log ends: {last_line(self._folder.log(name))}")
            await asyncio.sleep(0.2)

    def _start_pod(self, workload: ProxyIdentity, sotw: bool, environment: dict[str, str]) -> None:
        # This import takes over a second, which the control plane spends starting.
        from meshctl.agent.bootstrap import bootstrap_json

        namespace = self.network.join(*map(str, workload.addresses))
        self.pods.append(SandboxPod(workload, namespace))
        bootstrap = bootstrap_json(
            workload._replace(drain_seconds=DRAIN_SECONDS), XDS, sotw=sotw, proxy_mark=PROXY_MARK
        )
        self._bootstrap_path(workload).write_text(bootstrap)
        if not workload.gateway:
            namespace.call(lambda: netfilter.install(Capture(proxy_mark=PROXY_MARK)))
            argv = [*PYTHON, "meshctl.demo.bookshop", workload.labels["app"], workload.labels["version"]]
            self._spawn(workload.name, namespace, argv, env=environment)

    def _bootstrap_path(self, workload: ProxyIdentity) -> Path:
        return self._folder.bootstraps / f"{workload.name}.json"

    def _spawn(self, name: str, namespace: Namespace, argv: Sequence[str], **options: Any) -> None:
        self._processes[name] = namespace.spawn(argv, self._folder.log(name), **options)

    async def _listening(self, name: str, namespace: Namespace, address: HostPort) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            try:
                with await connect(namespace, address):
                    return
            except OSError:
                await asyncio.sleep(0.05)
        raise CommandError(f"{name} did not open port {address.port} within {START_SECONDS} s")


def _workload(pod: dict[str, Any]) -> ProxyIdentity:
    metadata = pod["metadata"]
    address = ip_address(pod["status"]["podIP"])
    labels = metadata["labels"]
    return ProxyIdentity(
        metadata["name"], metadata["namespace"], (address,), labels, gateway=labels["app"] == "gateway"
    )

"""Wiring and shutdown."""

import asyncio
import functools
import ipaddress
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from controlplane import __version__, logs, memory
from controlplane.ca.access_reviews import AccessReviews
from controlplane.ca.ca_bundle import CaBundlePublisher, system_ca_bundle
from controlplane.ca.tokens import TokenReviewer
from controlplane.ca.trust import CaManager
from controlplane.config.keys import SECRET
from controlplane.config.kinds import KINDS
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.deployments.deployer import Deployer
from controlplane.errors import UserError
from controlplane.explain.injection import namespace_defaults
from controlplane.idle import wait_until_idle
from controlplane.injection import Defaults, NamespaceDefaults, Template
from controlplane.kube.client import KubeClient
from controlplane.kube.lease import Lease
from controlplane.model.names import service_host
from controlplane.model.value import Labels
from controlplane.pipeline.compiler import CommitResult
from controlplane.ports import XDS_TLS
from controlplane.providers.context import Installation
from controlplane.providers.supervisor import Supervisor
from controlplane.server import metrics
from controlplane.server.ads import AdsService
from controlplane.server.committer import Committer
from controlplane.server.demand import Demands
from controlplane.server.introspection import introspection_handler
from controlplane.server.listening import (
    Address,
    ServerCertificate,
    join,
    listen_grpc,
    listen_http,
    listen_http_in_thread,
)
from controlplane.server.monitoring import monitoring_app
from controlplane.server.own_pod import own_image
from controlplane.server.stream_auth import TokenAuthenticator, plaintext_authenticator
from controlplane.server.webhooks import webhook_app
from controlplane.sources.files import FileSource
from controlplane.sources.kubernetes import KubernetesSource
from controlplane.sources.openid import OpenIdSource
from controlplane.status.balancers import BalancerReporter
from controlplane.status.gateway_classes import ClassCreator, follow_definition
from controlplane.status.replicas import Replicas
from controlplane.status.reporter import MAX_IDLE_WAIT_SECONDS, StatusReporter
from controlplane.status.writer import StatusWriter

log = logging.getLogger(__name__)


class SecurityOptions(NamedTuple):
    """The options of `--xds-tls`. With these, the control plane is a CA and serves authenticated proxies."""

    xds: Address
    certificate_lifetime: timedelta


class InjectionOptions(NamedTuple):
    """An image that is not given is that of the server's own pod."""

    address: Address
    image: str | None
    envoy_image: str | None
    defaults: Defaults
    deploys_gateways: bool = False


class ServerOptions(NamedTuple):
    config: Sequence[Path]
    kubeconfig: str | None
    context: str | None
    namespace: str
    replica: str
    xds: Address
    monitoring: Address
    stream_lifetime: timedelta
    security: SecurityOptions | None
    injection: InjectionOptions | None
    is_beside_istio: bool = False


def _server_names(namespace: str, addresses: Sequence[Address]) -> list[str]:
    """The Service's names, and any single host that we were told to listen on."""
    names = [f"meshctl.{namespace}.svc", service_host("meshctl", namespace)]
    for host, _ in addresses:
        with suppress(ValueError):
            if ipaddress.ip_address(host).is_unspecified:
                continue
        names.append(host)
    return list(dict.fromkeys(names))


class ControlPlane:
    """`meshctl serve`: one replica of the control plane."""

    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self._source = FileSource(options.config) if options.config else KubeClient(options.kubeconfig, options.context)
        self._committer = Committer(
            CompilerSettings(
                derives_endpoints=bool(options.config),
                namespace=options.namespace,
                system_roots=system_ca_bundle(),
                reviews_secrets=bool(options.security),
                takes_istio_class=not options.is_beside_istio,
            )
        )
        self._demands = Demands(self._committer)
        self._watcher: KubernetesSource | None = None
        logs.count_drops(metrics.DROPPED_LOG_LINES.inc)
        metrics.STALENESS.set_function(self._staleness)
        # Without the API server, a proxy whose token has expired could not come back.
        self._ads = AdsService(
            self._committer.ready,
            options.stream_lifetime.total_seconds(),
            may_rotate=lambda: not self._staleness(),
            tracks_acks=not options.config,
        )
        self._ca: CaManager | None = None
        self._deployer: Deployer | None = None
        self._has_started = False
        metrics.READY.set_function(lambda: not self._obstacles())

    def _obstacles(self) -> list[str]:
        """The monitoring port's thread calls this, so it reads only values that are replaced whole."""
        found = [*self._committer.obstacles, *filter(None, [self._ca.obstacle if self._ca else ""])]
        return found or ([] if self._has_started else ["it is starting"])

    def _staleness(self) -> float:
        return self._watcher.staleness if self._watcher else 0

    async def run(self) -> None:
        """Run until SIGTERM or SIGINT."""
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            async with asyncio.TaskGroup() as tasks:
                serving = tasks.create_task(self._serve())
                await stop.wait()
                serving.cancel()
        except* UserError as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None
        log.info("stopped")

    async def _serve(self) -> None:
        options, committer, source = self._options, self._committer, self._source
        async with AsyncExitStack() as stack:
            if isinstance(source, KubeClient):
                await stack.enter_async_context(source)
            stack.push_async_callback(self._ads.wait_closed)
            handlers = [self._ads.handler(plaintext_authenticator(self._demands)), introspection_handler(self._ads)]
            await listen_grpc(stack, options.xds, "--xds-plaintext", handlers)
            await listen_http_in_thread(stack, options.monitoring, "--monitoring", monitoring_app(self._obstacles))
            addresses = {"xds": join(*options.xds), "monitoring": join(*options.monitoring)}
            log.info("listening", extra={"version": __version__, **addresses})
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(OpenIdSource(committer.compiler.db, committer.publish_keys).run())
                if isinstance(source, FileSource):
                    tasks.create_task(source.run(committer.publish, committer.open))
                    await committer.ready.wait()
                    tasks.create_task(self._balance(None, None))
                else:
                    balancer_status = self._follow_cluster(source, tasks)
                    ca = options.security and await self._serve_securely(source, options.security, tasks, stack)
                    lease = Lease(source, options.namespace, options.replica, has_ca=bool(ca))
                    metrics.LEADER.set_function(lambda: lease.is_held)
                    # A leader that lacks objects would remove what is still wanted, and keep out a ready replica.
                    await committer.ready.wait()
                    tasks.create_task(lease.run(lambda: self._lead(source, ca, balancer_status)))
                tasks.create_task(memory.collect_garbage(lambda: self._ads.activity))
                self._has_started = True
                log.info("ready")

    async def _lead(self, client: KubeClient, ca: CaManager | None, balancer_status: BalancerReporter) -> None:
        async with asyncio.TaskGroup() as tasks:
            if ca:
                tasks.create_task(CaBundlePublisher(client, ca).run())
            if self._watcher:
                tasks.create_task(ClassCreator(self._watcher, self._committer.compiler.db).run())
            if self._deployer:
                tasks.create_task(self._deployer.run())
            tasks.create_task(self._balance(client, balancer_status))

    async def _balance(self, client: KubeClient | None, balancer_status: BalancerReporter | None) -> None:
        installation = Installation(client, self._options.namespace)
        on_report = balancer_status.wake if balancer_status else lambda: None
        supervisor = Supervisor(self._committer.compiler.db, installation, on_report)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervisor.run())
            if balancer_status:
                tasks.create_task(balancer_status.run(supervisor.state))

    def _follow_cluster(self, client: KubeClient, tasks: asyncio.TaskGroup) -> BalancerReporter:
        options, committer = self._options, self._committer
        idle = functools.partial(wait_until_idle, lambda: self._ads.activity, MAX_IDLE_WAIT_SECONDS)
        writer = StatusWriter(client, metrics.by_label(metrics.STATUS_WRITES), idle)
        reporter = StatusReporter(writer, Replicas(client, options.namespace, options.replica), committer, self._ads)
        reporter.undeployed = lambda: self._deployer.undeployed() if self._deployer else {}
        balancer_status = BalancerReporter(writer, committer.compiler)

        def committed(result: CommitResult) -> None:
            reporter.committed(result)
            if result.appeared or result.cleared or result.reworded:
                balancer_status.wake()

        committer.on_commit = committed
        # Secrets are only ever sent over TLS, so without it there is no call to read them.
        kinds = [kind for kind in KINDS if options.security or kind.group_kind != SECRET]
        count_failure = metrics.by_label(metrics.SOURCE_FAILURES)
        self._watcher = KubernetesSource(client, kinds, options.namespace, count_failure, reporter.observe)
        tasks.create_task(self._watcher.run(committer.publish, committer.open))
        tasks.create_task(follow_definition(self._watcher, reporter.define_classes))
        tasks.create_task(reporter.run())
        tasks.create_task(writer.run())
        return balancer_status

    async def _serve_securely(
        self, client: KubeClient, security: SecurityOptions, tasks: asyncio.TaskGroup, stack: AsyncExitStack
    ) -> CaManager:
        namespace, injection = self._options.namespace, self._options.injection
        ca = self._ca = CaManager(client, namespace)
        reviewer = TokenReviewer(client, metrics.UNREVIEWED_TOKENS.inc)
        tasks.create_task(reviewer.run())
        tasks.create_task(AccessReviews(client, self._committer.compiler.db, self._committer.publish).run())
        tasks.create_task(ca.run())
        await ca.ready.wait()
        metrics.ROOT_EXPIRY.set_function(lambda: ca.authority.root_expires_at.timestamp())
        metrics.SIGNER_EXPIRY.set_function(lambda: ca.authority.expires_at.timestamp())
        addresses = [security.xds, *([injection.address] if injection else [])]
        certificate = ServerCertificate(ca, _server_names(namespace, addresses))
        stack.callback(certificate.close)
        authenticator = TokenAuthenticator(self._demands, reviewer, ca, security.certificate_lifetime)
        handlers = [self._ads.handler(authenticator)]
        await listen_grpc(stack, security.xds, "--xds-tls", handlers, certificate.grpc_credentials())
        if injection:
            image_of = functools.partial(own_image, client, namespace, self._options.replica)
            image = injection.image or await image_of("meshctl", "--image")
            envoy_image = injection.envoy_image or await image_of("envoy", "--envoy-image")
            template = Template(image, envoy_image, f"meshctl.{namespace}.svc:{XDS_TLS}", injection.defaults)
            if injection.deploys_gateways and self._watcher:
                self._deployer = Deployer(self._watcher, self._committer.compiler.db, template)
            webhooks = webhook_app(template, self._namespace_defaults)
            await listen_http(stack, injection.address, "--webhooks", webhooks, certificate.https)
        return ca

    async def _namespace_defaults(self, namespace: str, labels: Labels) -> NamespaceDefaults:
        # A pod keeps what it is given for its whole life.
        await self._committer.ready.wait()
        return namespace_defaults(self._committer.compiler.db, namespace, labels)

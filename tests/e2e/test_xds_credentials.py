"""Real Envoy, started from our bootstrap, against a TLS gRPC server that records who calls."""

import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from meshctl.cli import main
from meshctl.demo.sandbox import Namespace
from tests.support.components import eventually, require, require_namespaces
from tests.support.control_plane import MESHCTL, http_get


class Volume:
    """A folder that is updated as the kubelet does it, by repointing the link `..data`."""

    def __init__(self, file, content):
        self.file, self._versions = file, itertools.count()
        file.parent.mkdir()
        file.symlink_to(f"..data/{file.name}")
        self.update(content)

    def update(self, content):
        version = self.file.with_name(f"..{next(self._versions)}")
        version.mkdir()
        (version / self.file.name).write_text(content)
        self.file.with_name("..next").symlink_to(version.name)
        self.file.with_name("..next").rename(self.file.with_name("..data"))


def self_signed(names):
    options = ["-subj", "/CN=xds", "-addext", f"subjectAltName={names}", "-keyout", "-", "-nodes"]
    options += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    pem = subprocess.run(["openssl", "req", "-x509", *options], capture_output=True, text=True, check=True).stdout
    start = pem.index("-----BEGIN CERTIFICATE")
    return pem[:start], pem[start:]


class Lab(grpc.GenericRpcHandler):
    def __init__(self, folder):
        self.folder, self.netns, self.calls = folder, Namespace(), []
        self.server = grpc.server(ThreadPoolExecutor(2), handlers=[self])

    def service(self, details):
        def hang_up(requests, context):
            self.calls.append((dict(details.invocation_metadata).get("authorization"), context.peer()))
            return iter(())

        return grpc.stream_stream_rpc_method_handler(hang_up)

    def start(self, host, names, trusted=None):
        key, self.certificate = self_signed(names)
        credentials = grpc.ssl_server_credentials([(key.encode(), self.certificate.encode())])
        self.netns.call(lambda: (self.server.add_secure_port("127.0.0.1:15012", credentials), self.server.start()))
        self.roots = Volume(self.folder / "roots" / "root-cert.pem", trusted or self.certificate)
        self.token = Volume(self.folder / "token" / "token", "first")
        # Not beside the log: at debug level, Envoy logs each write to a folder that it watches.
        bootstrap = str(self.folder / "proxy" / "bootstrap.json")
        flags = ["--gateway", "--pod=web", "--ip=10.0.0.1", f"--xds-address={host}:15012", f"--bootstrap={bootstrap}"]
        assert main(["proxy", "init", *flags, f"--xds-ca={self.roots.file}", f"--xds-token={self.token.file}"]) == 0
        argv = ["envoy", "-c", bootstrap, "--concurrency", "1", "--disable-hot-restart"]
        self.netns.spawn(argv, self.folder / "envoy.log")

    def pc(self, *arguments):
        return self.netns.run(*MESHCTL, "pc", *arguments, "--admin=127.0.0.1:15000")

    def counted(self, name):
        return http_get(self.netns, ("127.0.0.1", 15000), f"/stats?usedonly&filter=xds-grpc.ssl.{name}")[1]


@pytest.fixture
def lab(tmp_path):
    require("envoy", "openssl")
    require_namespaces()
    lab = Lab(tmp_path)
    yield lab
    lab.netns.close()
    lab.server.stop(0).wait()


def test_the_root_and_the_token_are_reloaded_and_each_stream_has_a_new_connection(lab):
    lab.start("localhost", "DNS:localhost", trusted=self_signed("DNS:localhost")[1])
    eventually(lambda: lab.counted("fail_verify_error"))
    assert lab.calls == []
    lab.roots.update(lab.certificate)
    assert eventually(lambda: lab.calls)[0][0] == "Bearer first"
    lab.token.update("second\n")
    eventually(lambda: lab.calls[-1][0] == "Bearer second")
    assert lab.calls[0][1] != lab.calls[-1][1]


def test_the_token_shows_in_no_dump_and_no_log(lab):
    lab.start("localhost", "DNS:localhost")
    lab.token.update("hush-hush")
    eventually(lambda: lab.calls and lab.calls[-1][0] == "Bearer hush-hush")
    lab.pc("log", "--level=trace")
    earlier = len(lab.calls)
    eventually(lambda: len(lab.calls) > earlier + 1)
    log = (lab.folder / "envoy.log").read_text()
    assert "[debug]" in log
    assert "hush-hush" not in log
    dump = lab.pc("all", "-o", "json")
    assert "hush-hush" not in dump
    assert "aHVzaC1odXNo" not in dump  # In base64.
    assert [(each["name"], each["type"]) for each in json.loads(lab.pc("secret", "-ojson"))] == [("xds-root", "Root")]


def test_an_address_is_checked_against_ip_names(lab):
    lab.start("127.0.0.1", "IP:127.0.0.1")
    eventually(lambda: lab.calls)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_trusted_certificate_for_another_name_gets_no_token(lab, host):
    lab.start(host, "DNS:other,IP:127.0.0.2,URI:spiffe://cluster.local/ns/book/sa/default")
    eventually(lambda: lab.counted("fail_verify_san"))
    assert lab.calls == []

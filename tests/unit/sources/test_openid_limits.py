"""Issuers whose names get no answer. Lookups are made up here, and none finds an address."""

import asyncio
import socket
import threading

import pytest

from controlplane.config.istio.request_authentication import DISCOVERY_PATH
from controlplane.sources import openid
from tests.support.compiled import Compiled
from tests.support.objects import manifest

ANSWERED = "http://login.example"
SILENT = [f"http://{number}.silent.example" for number in range(100)]


@pytest.fixture
def waiting(monkeypatch):
    """The names whose lookups have begun, and get no answer."""
    names, end = [], threading.Event()

    def look_up(host, *_):
        if "silent" in host:
            names.append(host)
            end.wait()
        raise socket.gaierror("no such name")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    yield names
    end.set()


def logins(namespace, issuers, timeout):
    rules = [{"issuer": issuer, "timeout": timeout} for issuer in issuers]
    return manifest("security.istio.io/v1", "RequestAuthentication", "logins", namespace, spec={"jwtRules": rules})


def tried_until(issuers, *objects):
    """The issuers with an outcome, once these have one."""

    async def follow():
        published, tried = asyncio.Queue(), set()
        source = openid.OpenIdSource(Compiled(*objects).compiler.db, lambda url, _: published.put_nowait(url))
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(source.run())
            while not tried.issuperset(issuers):
                tried.add((await published.get()).removesuffix(DISCOVERY_PATH))
            running.cancel()
        return tried

    return asyncio.run(follow())


def test_one_namespaces_issuers_delay_no_other_even_if_it_names_that_one_too(waiting):
    others = [f"{ANSWERED}/{number}" for number in range(4)]
    objects = logins("a", [*SILENT, *others], "30s"), logins("book", others, "30s")
    assert tried_until(others, *objects) == set(others)


def test_lookups_that_outlast_their_fetches_do_not_pile_up(waiting):
    tried_until(SILENT, logins("a", SILENT, "20ms"))
    assert 0 < len(waiting) <= 2 * openid.FETCHES_AT_ONCE

"""The dashboard in Chromium, on files: what needs no running proxy."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from benchmarks import world
from meshctl.demo.sandbox import Namespace
from tests.support.components import eventually, require_namespaces
from tests.support.dashboard import Dashboard, Page, address_in, card
from tests.support.gateway_objects import api_route, rule, service_parent
from tests.support.gateway_shop import APPS, EDGE, on_edge
from tests.support.objects import destination_rule, gateway, pod, route, service, to, virtual_service

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;<script>alert(2)<script>"
SIDECAR = {"meshctl.io/proxy": "sidecar"}
SHOP = (
    service("reviews"),
    service("ratings"),
    service("details"),
    destination_rule("reviews", "v1", "v2"),
    pod("reviews-v1-7d9c", "10.0.0.1", {"app": "reviews", "version": "v1", **SIDECAR}),
    pod("ratings-5f6b", "10.0.0.2", {"app": "ratings", **SIDECAR}),
    pod("nightly-job", "10.0.0.3", SIDECAR),
    gateway("front"),
    virtual_service("front", route("reviews", "v1"), hosts=["shop.example"], gateways=["front"]),
    virtual_service("reviews", route("ratings", match=[{"uri": {"prefix": "/stars"}}]), route("details")),
)


@pytest.fixture(scope="module")
def host():
    require_namespaces()
    with contextlib.closing(Namespace()) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def _page(host, tmp_path_factory):
    with contextlib.closing(Page(host, tmp_path_factory.mktemp("browser"))) as page:
        yield page


@pytest.fixture
def page(_page):
    _page.resize(1440, 860)
    yield _page
    _page.assert_well_behaved()


@pytest.fixture
def on_files(host, page, tmp_path):
    """Shows the files in `tmp_path / "rules"`, of which it writes the first."""

    def show(*objects, name="mesh.yaml", flags=()):
        (tmp_path / "rules").mkdir()
        (tmp_path / "rules" / name).write_text(yaml.safe_dump_all(objects))
        dashboard = stack.enter_context(Dashboard(host, tmp_path, "-f", tmp_path / "rules", *flags))
        page.load(dashboard.url)
        stack.callback(page.send, "Page.navigate", url="about:blank")
        return dashboard

    with contextlib.ExitStack() as stack:
        yield show


def test_the_gateway_api_has_cards_edges_and_diagnostics(page, on_files):
    in_mesh = api_route("split", rule("a", "b"), parents=[service_parent("a")])
    on_files(*APPS, EDGE, on_edge("shop", rule("a", "gone"), hostnames=["shop.test"]), in_mesh)
    assert page.edges() >= {("edge-meshctl", "a"), ("edge-meshctl", "InvalidBackend"), ("a", "b")}
    page.click(card("edge-meshctl"))
    assert "HTTPRoute" in page.text("#details") and "there is no Service book/gone" in page.text("#details")
    page.trace("gateway/edge", "http://shop.test/")
    page.wait_for(".outcome", "Status 500")


def test_files_alone_have_no_rates_and_hostile_names_stay_text(page, on_files, tmp_path):
    matched = route("reviews", "gone", name=HOSTILE, match=[{"headers": {"x": {"exact": HOSTILE}}}])
    dashboard = on_files(
        service("reviews"),
        pod("reviews-1", "10.0.0.1", {"app": "reviews"}),
        virtual_service("reviews", matched, route("reviews", **{HOSTILE: 1})),
        name=f"{HOSTILE}.yaml",
    )
    assert "No rates" in page.text("#coverage") and "req/s" not in page.text("body")
    assert HOSTILE in page.each(f"{card('reviews')} .when", "(each) => each.textContent")[0]
    page.click(card("reviews"))
    assert f"If header x is {HOSTILE} {HOSTILE}" in page.text("#details")
    page.trace("reviews-1", "http://reviews:9080/", f"x: {HOSTILE}")
    page.wait_for(".outcome", "Status 503")
    assert f"{HOSTILE}.yaml:" in page.text(".step .source")
    page.click('[data-value="diagnostics"]')
    assert f"spec.http[1].{HOSTILE}" in page.text("#diagnostics")
    assert page.run("() => document.querySelectorAll('img, script').length") == 2  # The page's own.

    (tmp_path / "rules" / f"{HOSTILE}.yaml").unlink()
    page.wait_for("#problems", "no Kubernetes objects")
    assert page.text("#liveness") == "Out of date"
    page.assert_well_behaved()
    dashboard.stop()
    page.wait_for("#problems", "Lost contact")
    page.send("Page.navigate", url="about:blank")
    page.complaints.clear()  # The browser has logged that it cannot connect.


def test_two_hundred_services_can_be_searched_filtered_and_walked_by_keyboard(page, on_files):
    aside = {"route": [to("s1", "v1", weight=90), to("s199.n9.svc.cluster.local", weight=10)]}
    on_files(
        *(each for number in range(200) for each in world.objects_of(number) if each != world.rule(1)),
        virtual_service("s1", aside, namespace="n0"),
        gateway("front", namespace="n0"),
        virtual_service("front", route("s1"), hosts=["*"], gateways=["front"], namespace="n0"),
    )
    boxes = page.each(".card", "(each) => each.getBoundingClientRect().toJSON()")
    assert len(boxes) == 201 and len(page.texts(".frame")) == 10
    assert all(box["left"] > 0 and box["right"] < 1440 and box["bottom"] < 860 and box["height"] > 20 for box in boxes)

    def overlap(one, other):
        return all(one[a] < other[b] and other[a] < one[b] for a, b in (("left", "right"), ("top", "bottom")))

    assert not any(overlap(one, other) for index, one in enumerate(boxes) for other in boxes[:index])

    page.click('.frame [data-value="n9"]')
    assert len(page.texts(".card:not(.faded)")) == 20 and page.texts(".card.faded .name") == ["s1"]
    page.run("() => (location.hash = '')")
    eventually(lambda: len(page.texts(".card")) == 201)

    page.press("/", "s", "1", "9")
    assert len(page.texts(".card")) == 11
    page.fill("#search", "s1")
    page.press("Enter")
    assert page.edges() == {("front", "s1"), ("s1", "s199")}
    page.press("ArrowRight", "Enter")
    assert page.text("#details h2") == "s199"
    page.send("Page.reload")
    page.wait_for("#summary", "Focus: s1")
    assert page.text("#details h2") == "s199"
    page.press("Escape", "Escape")
    assert len(page.texts(".card")) == 201 and not page.texts("#details")


def test_only_its_own_page_is_answered(on_files):
    dashboard = on_files(service("reviews"))
    own, form = f"localhost:{dashboard.port}", json.dumps({"url": "http://reviews.book:9080/"})

    def post(content_type="application/json", body=form, **headers):
        return dashboard.status("/api/trace", "POST", body, Content_Type=content_type, **headers)

    with dashboard.response("/", Host=own) as response:
        assert response.status == 200 and "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert post(Host=own, Origin=f"http://{own}") == 200
    for path in ("/", "/main.js", "/api/events"):
        assert dashboard.status(path, Host=f"shop.example:{dashboard.port}") == 403
        assert dashboard.status(path, Origin="http://127.0.0.1:1") == 403
        assert {dashboard.status(path, method) for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {405}
    for home in ("", dashboard.home[:-1], f"/{'0' * 32}"):
        assert {dashboard.status(path, home=home) for path in ("/", "/main.js", "/api/events")} == {403}
        assert post(home=home) == 403
    assert dashboard.status("/api/events", Sec_Fetch_Site="cross-site") == 403
    assert (post(Origin="null"), post("text/plain"), post(body="["), post(body=" " * 2**19)) == (403, 415, 400, 413)
    assert {dashboard.status(path) for path in ("/../server.py", "/%2e%2e%2fserver.py", "/server.py")} == {404}


def test_the_browser_gets_the_address_from_a_private_file(tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    (tmp_path / "mesh.yaml").write_text(json.dumps(service("reviews")))
    argv = [sys.executable, "-m", "meshctl", "dashboard", "-f", tmp_path / "mesh.yaml"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=os.environ | {"BROWSER": browser}) as process:
        try:
            address = address_in(process.stdout.readline())
            opened = eventually(lambda: (tmp_path / "opened").read_text().strip())
            file = Path(urlsplit(opened).path)
            assert urlsplit(address).path not in opened and file.parent.stat().st_mode & 0o077 == 0
            assert address in file.read_text()
        finally:
            process.terminate()
    assert not file.exists()


def test_search_finds_every_name_that_the_page_shows(page, on_files):
    on_files(*SHOP)
    for text, names in {
        "reviews.book.svc.cluster.local": ["reviews"],
        "Reviews.book.svc": ["reviews"],
        "http://ratings.book:9080/stars": ["ratings"],
        "reviews-v1-7d9c.book": ["reviews"],
        "5f6b": ["ratings"],
        "nightly-job.book": ["nightly-job"],
        "shop.example": ["front"],
        "local": [],
    }.items():
        page.fill("#search", text)
        assert page.texts(".card .name") == names, text
    page.fill("#search", "nightly-job.book")
    page.press("Enter")
    assert page.texts(".card .name") == page.texts("#details h2") == ["nightly-job"]


def test_trace_takes_the_name_on_a_card_and_explains_a_mistake(page, on_files):
    on_files(*SHOP)
    for caller, url, traced in (
        ("reviews", "ratings", "GET http://ratings.book:9080/ from reviews-v1-7d9c.book"),
        ("ratings.book", "reviews/stars", "GET http://reviews.book:9080/stars from ratings-5f6b.book"),
        ("reviews.book.svc.cluster.local", "ratings:80", "GET http://ratings:80 from reviews-v1-7d9c.book"),
        ("front", "shop.example", "GET http://shop.example from outside"),
    ):
        page.trace(caller, url)
        page.wait_for("#trace-result", traced)
    page.fill('#trace [name="method"]', "post")
    page.trace("reviews", "ratings:9080")
    page.wait_for("#trace-result", "POST http://ratings:9080 from")
    assert "Reaches ratings-5f6b.book" in page.text(".outcome")

    for caller, url, error in (
        ("reviews", "ratings:90x", "The port in 'http://ratings:90x' must be a number from 1 to 65535."),
        ("reviews", "ratings:99999", "The port in 'http://ratings:99999' must be a number from 1 to 65535."),
        ("reviews", "http://[ratings/", "'http://[ratings/' does not name a host and a port, such as reviews:9080."),
        ("details", "ratings", "There is no running pod of details.book to call from."),
    ):
        page.trace(caller, url)
        page.wait_for("#trace-result", error)


def test_back_and_forward_retrace_the_users_steps(page, on_files):
    def shown():
        return page.text("nav [aria-current]").split()[0], page.text("aside h2"), len(page.texts(".card"))

    on_files(*SHOP, flags=["-n", "book"])
    steps = [shown()]
    for act in (
        lambda: page.click(card("ratings")),
        lambda: page.click('#details [data-action="focus"]'),
        lambda: page.press("t"),
        lambda: page.click('[data-value="diagnostics"]'),
        lambda: page.click('[data-value="graph"]'),
        lambda: page.press("/", "f", "r", "o"),
    ):
        act()
        steps.append(shown())
        assert steps[-1] != steps[-2]
    for move, expected in (("back", steps[-2::-1]), ("forward", steps[1:])):
        for step in expected:
            page.go(move)
            assert shown() == step


def test_focus_goes_back_to_where_a_panel_was_opened(page, on_files):
    def focused():
        return page.each(":focus", "(each) => each.dataset.key ?? each.dataset.action ?? each.id")

    reviews = ["reviews.book.svc.cluster.local"]
    on_files(*SHOP)
    for close in (
        lambda: page.press("Escape"),
        lambda: page.click('aside [data-action="close"]'),
        lambda: page.go("back"),
    ):
        page.click('[data-action="trace"]')
        close()
        assert focused() == ["trace"]
        page.click(card("reviews"))
        page.click("#details h2")
        close()
        assert focused() == reviews

    page.press("Enter")
    page.click('[data-action="trace-from"]')
    page.press("Escape")
    assert focused() == ["trace-from"]
    page.click('#details [data-action="focus"]')
    page.press("Escape")
    page.click("#summary .focus")
    assert focused() == reviews


@pytest.mark.parametrize("services", [0, pytest.param(60, marks=pytest.mark.slow)])
def test_a_phone_shows_cards_at_a_size_that_can_be_read(page, on_files, services):
    def assert_readable():
        page.middle(".card")
        assert page.run("() => new DOMMatrix(document.getElementById('scene').style.transform).a") >= 0.9
        boxes = page.each(
            ".card, .label, .edge, header > *, #toolbar > *", "(each) => each.getBoundingClientRect().toJSON()"
        )
        assert all(box["left"] >= 0 and box["right"] <= 420 for box in boxes)
        assert page.run("() => document.documentElement.scrollWidth") == 420

    on_files(*SHOP, *(each for number in range(services) for each in world.objects_of(number)))
    page.resize(420, 800)
    eventually(lambda: assert_readable() or True)
    page.fill("#search", "reviews")
    page.press("Enter")
    assert_readable()
    assert page.edges() == {("front", "reviews v1"), ("reviews", "ratings"), ("reviews", "details")}
    canvas, selected = page.each(f"#canvas, {card('reviews')}", "(each) => each.getBoundingClientRect().toJSON()")
    assert canvas["top"] <= selected["top"] and selected["bottom"] <= canvas["bottom"]

"""The dashboard in Chromium: on the demo's live mesh, and on files."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from benchmarks import world
from tests.support.components import eventually
from tests.support.dashboard import Dashboard, Page, address_in, card
from tests.support.demo import STAYING, Machine
from tests.support.objects import destination_rule, gateway, pod, route, service, to, virtual_service

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;<script>alert(2)<script>"


@pytest.fixture(scope="module")
def demo(request, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("demo"))
    request.addfinalizer(machine.host.close)
    return machine.start("--no-walkthrough")


@pytest.fixture(scope="module")
def _page(demo, tmp_path_factory):
    with contextlib.closing(Page(demo.host, tmp_path_factory.mktemp("browser"))) as page:
        yield page


@pytest.fixture
def page(_page):
    yield _page
    _page.assert_well_behaved()


@pytest.fixture
def live(demo, page):
    demo.wait_for(STAYING)
    demo.folder.apply("half-and-half.yaml")
    page.load(address_in(demo.output))
    page.wait_for(card("reviews"), "v3 50%")
    return page


@pytest.fixture
def on_files(demo, page, tmp_path):
    """Shows the files in `tmp_path / "rules"`, of which it writes the first."""

    def show(*objects, name="mesh.yaml", flags=()):
        (tmp_path / "rules").mkdir()
        (tmp_path / "rules" / name).write_text(yaml.safe_dump_all(objects))
        dashboard = stack.enter_context(Dashboard(demo.host, tmp_path, "-f", tmp_path / "rules", *flags))
        page.load(dashboard.url)
        stack.callback(page.send, "Page.navigate", url="about:blank")
        return dashboard

    with contextlib.ExitStack() as stack:
        yield show


@contextlib.contextmanager
def browsing(demo, cookie=""):
    done = threading.Event()

    def browse():
        while not done.wait(0.05):
            demo.browse("/api/book", cookie)

    thread = threading.Thread(target=browse)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_the_graph_has_routes_and_measured_calls(demo, live):
    calls = {("gateway", "productpage"), ("productpage", "details"), ("reviews v3", "ratings")}
    calls |= {("productpage", "reviews v1"), ("productpage", "reviews v3")}
    with browsing(demo):
        eventually(lambda: live.edges(".active") >= calls)
    assert ("productpage", "reviews v2") not in live.edges(".active")
    assert sorted(live.texts(".card .name")) == ["details", "gateway", "productpage", "ratings", "reviews"]
    assert re.search(r"no mTLS [0-9.]+ req/s no 5xx", live.text(card("details")))
    live.wait_for("#coverage", "Rates from 7 proxies")

    live.click('[data-value="proxies"]')
    live.wait_for("nav", "Proxies 7/7")
    assert live.text("#proxies tbody").count("synced") == 7 * 5


def test_an_edit_shows_without_losing_the_selection_or_the_view(demo, live):
    live.click(card("reviews"))
    x, y = live.middle(card("reviews"))
    live.drag((x, y), (x - 40, y + 30))
    live.press("+")
    view = live.each("#scene", "(each) => each.style.transform")

    demo.folder.apply("by-user.yaml")
    live.wait_for(card("reviews"), "v2 if end-user is ada")
    assert "v1 100%" in live.text(card("reviews"))
    assert re.search(r"If header end-user is ada 100% v2 .* traffic.yaml:10 Otherwise 100% v1", live.text("#details"))
    assert live.each("#scene", "(each) => each.style.transform") == view
    assert live.each(":focus", "(each) => each.ariaPressed") == ["true"]

    draft = demo.folder.root / "draft"
    draft.write_text("\tbroken: [\n")
    draft.replace(demo.folder.traffic)
    live.click('[data-value="diagnostics"]')
    live.wait_for("#diagnostics", f"its previous content stays in force {demo.folder.traffic}:1")
    live.click('[data-value="graph"]')
    assert "v2 if end-user is ada" in live.text(card("reviews"))


def test_errors_show_whether_a_server_or_the_callers_own_proxy_gives_them(demo, live):
    empty = destination_rule("details", "v9"), virtual_service("details", route("details", "v9"))
    demo.folder.traffic.write_text((demo.folder.examples / "abort.yaml").read_text() + "---\n" + yaml.dump_all(empty))
    with browsing(demo, "bookshop_user=ada"):
        eventually(lambda: live.edges(".failing") == {("productpage", "details v9")})
        live.wait_for(card("reviews"), "not sent")
    assert re.search(r"v9 no pods 100% .*% 5xx", live.text(card("details")))
    assert "abort 500 if end-user is ada" in live.text(card("ratings"))
    live.click(card("reviews"))
    assert "req/s aborted by a fault" in live.text("#details")


def test_a_trace_shows_its_steps_and_its_path_and_follows_edits(demo, live):
    live.trace("productpage-v1.book", "http://reviews:9080/", "end-user: ada\nauthorization: Bearer t0ken")
    live.wait_for(".outcome", "50% Reaches reviews-v3.book")
    assert live.edges(".traced") == {("productpage", "reviews v1"), ("productpage", "reviews v3")}

    demo.folder.apply("by-user.yaml")
    live.wait_for(".outcome", "100% Reaches reviews-v2.book")
    assert live.edges(".traced") == {("productpage", "reviews v2")}
    assert live.texts(".card.traced .name") == ["productpage", "reviews"]
    assert live.texts(".row.traced .subset") == ["v2"]
    assert "traffic.yaml:" in live.text(".step .source")
    assert not any("t0ken" in url for url in (*live.requests, live.run("() => location.href")))

    live.trace("", "http://bookshop.example:8080/")
    live.wait_for(".outcome", "Reaches productpage-v1.book")
    assert live.edges(".traced") == {("gateway", "productpage")}

    live.trace("productpag", "http://reviews:9080/")
    live.wait_for("#trace-result", "did you mean productpage-v1.book")
    assert live.edges(".traced") == set()


def test_with_no_flags_the_command_finds_the_demo(demo, tmp_path):
    demo.wait_for(STAYING)
    with Dashboard(demo.host, tmp_path, env=demo.environment) as dashboard:
        assert len(dashboard.wait_for("sync")["proxies"]) == 7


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

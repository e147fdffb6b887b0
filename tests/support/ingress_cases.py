"""One table of Ingresses, requests and answers, which every provider of Ingress is held to, and `meshctl trace` too.

A test runs one echo pod for each of `BACKENDS`, with its name and the label `app: NAME`. For each case it applies
`services()` and `case.objects(controller, folder)`, and nothing of any other case. Where age counts, the older Ingress
is written first and its name sorts first, so the table also holds where an API server sets the time.
"""

import base64
import http.client
import json
import ssl
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support import certificates
from tests.support.objects import annotated, backend, host_rule, ingress, ingress_class, manifest, path, port, service

BACKENDS = {"one": "book", "two": "book", "three": "book", "four": "other"}
CLASS = "mesh"
LOOSE = "ImplementationSpecific"


def services():
    ports = [port("http", 9080), port("http-web", 80, "web")]
    return [service(name, f"10.96.8.{n}", ports, space) for n, (name, space) in enumerate(BACKENDS.items(), 1)]


class Request(NamedTuple):
    """`expected` is a pod, `POD:PORT` if the port is not 9080, or a status.

    `at` is the Ingress whose address it goes to, where each has its own; by default the case's first. Over HTTPS,
    `certificate` is the Secret that must be presented.
    """

    url: str
    expected: str | int
    at: str = ""
    certificate: str = ""


class Case(NamedTuple):
    """`secrets` are in book, each with the name that it is valid for. `ignored` Ingresses must get no address."""

    name: str
    written: list
    requests: list
    secrets: tuple = ()
    is_default_class: bool = False
    ignored: tuple = ()

    def objects(self, controller, folder):
        ours = ingress_class(CLASS, controller)
        if self.is_default_class:
            ours = annotated(ours, {"ingressclass.kubernetes.io/is-default-class": "true"})
        secrets = [tls_secret(folder, name, host) for name, host in self.secrets]
        return [ours, ingress_class("theirs", "example.com/another"), *secrets, *self.written]

    def address_owner(self, request):
        """The namespace and name of the Ingress that the request is sent to."""
        names = (each["metadata"] for each in self.written)
        return next((each["namespace"], each["name"]) for each in names if request.at in ("", each["name"]))

    def mismatches(self, connect, folder):
        """`connect(namespace, name, port)` gives a socket to port 80 or 443 of that Ingress. Empty if all is well."""
        found = []
        for request in self.requests:
            connection = connect(*self.address_owner(request), 443 if request.url.startswith("https") else 80)
            if (answer := send(connection, request.url, folder)) != (request.expected, request.certificate):
                found.append((request, answer))
        return found


def tls_secret(folder, name, host, namespace="book"):
    """The same one each time, for one folder. `send` finds it there."""
    kept = folder / f"{name}.secret.json"
    if not kept.exists():
        kept.write_text(json.dumps(certificates.make(folder, host).entries()))
    data = {key: base64.b64encode(text.encode()).decode() for key, text in json.loads(kept.read_text()).items()}
    return manifest("v1", "Secret", name, namespace, type="kubernetes.io/tls", data=data)


def _secret_of(presented, folder):
    for kept in folder.glob("*.secret.json"):
        if ssl.PEM_cert_to_DER_cert(json.loads(kept.read_text())["tls.crt"]) == presented:
            return kept.name.removesuffix(".secret.json")
    return "unknown"


def send(connection, url, folder):
    """Who answers, as `Request.expected` has it, and with which Secret. The host and the path go out as written."""
    parts, secret = urlsplit(url), ""
    with closing(http.client.HTTPConnection(parts.netloc)) as client:
        client.sock = connection
        if parts.scheme == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            client.sock = tls.wrap_socket(connection, server_hostname=parts.hostname)
            secret = _secret_of(client.sock.getpeercert(binary_form=True), folder)
        client.request("GET", url.partition(parts.netloc)[2], headers={"host": parts.netloc})
        response = client.getresponse()
        body = response.read()
    if not body.startswith(b'{"pod"'):
        return response.status, secret
    report = json.loads(body)
    return report["pod"] if report["port"] == 9080 else f"{report['pod']}:{report['port']}", secret


def _on(host, answers, at=""):
    return [Request(f"http://{host}{asked}", expected, at) for asked, expected in answers.items()]


def _hosts(answers, at=""):
    return [Request(f"http://{host}/", expected, at) for host, expected in answers.items()]


def _all_of(host, name):
    return host_rule(host, path("/", name))


# The examples in Kubernetes' page on Ingress, and a few more. Each is a host: its paths, then what each request gets.
_PATHS = {
    "root": ([path("/", "one")], {"/": "one", "/a/b": "one", "/?a=b": "one"}),
    "exact": (
        [path("/foo", "one", "Exact")],
        {"/foo": "one", "/bar": 404, "/foo/": 404, "/foo/a": 404, "/foo?a=/b": "one", "/FOO": 404, "/?/foo": 404},
    ),
    "exact-slash": ([path("/foo/", "one", "Exact")], {"/foo": 404, "/foo/": "one"}),
    "prefix": (
        [path("/foo", "one")],
        {"/foo": "one", "/foo/": "one", "/foo?a": "one", "/foo/a?b": "one", "/Foo": 404, "/foo.a": 404, "/a/foo": 404},
    ),
    "prefix-slash": ([path("/foo/", "one")], {"/foo": "one", "/foo/": "one", "/foox": 404}),
    "half": ([path("/aaa/bb", "one")], {"/aaa/bbb": 404, "/aaa": 404}),
    "segments": (
        [path("/aaa/bbb", "one")],
        {"/aaa/bbb": "one", "/aaa/bbb/": "one", "/aaa/bbb/ccc": "one", "/aaa/bbbxyz": 404},
    ),
    "longest": (
        [path("/", "one"), path("/aaa", "two"), path("/aaa/bbb", "three")],
        {"/aaa/ccc": "two", "/aaa/bbb": "three", "/ccc": "one", "/aaa/bbbb": "two"},
    ),
    "mixed": (
        [path("/foo", "one"), path("/foo", "two", "Exact"), path("/foo", "three")],
        {"/foo": "two", "/foo/": "one", "/foo?a": "two"},
    ),
    "loose": (
        [path("/a", "one", LOOSE), path("/b/*", "two", LOOSE), path("/c.*", "three", LOOSE)],
        {"/a": "one", "/a/": 404, "/b": "two", "/b/x": "two", "/bx": "two", "/cx/y": "three", "/d": 404},
    ),
    "loose-all": ([path("/*", "one", LOOSE)], {"/": "one", "/a": "one"}),
    "loose-empty": ([path("", "one", LOOSE), path("/a", "two")], {"/": "one", "/b": "one", "/a": "two"}),
}
# Each means something to a regular expression, a shell, or a proxy's config. Envoy escapes the second group.
_ODD_PATHS = ["/a.b", "/(x+)*", "/it's", "/$HOME", "/%5Bsrc%5D", "/%[src]", "/a,b;c=d", "/-i", "/a&b!"]
_ODDER_PATHS = ['/a"b', "/${HOME}", "/a}||{b", "/`id`"]
_UNSENDABLE_PATHS = ["/a\\", "/é", "/x y", "/x#y", "/x?y", "/x\n  http-request deny", "/x\r\nhost: a"]

CASES = [
    Case(
        "paths",
        [ingress("paths", *(host_rule(f"{name}.test", *paths) for name, (paths, _) in _PATHS.items()))],
        [request for name, (_, answers) in _PATHS.items() for request in _on(f"{name}.test", answers)],
    ),
    Case(
        "hosts",
        [
            ingress(
                "hosts",
                _all_of("*.foo.test", "one"),
                _all_of("own.foo.test", "two"),
                host_rule("narrow.foo.test", path("/only", "two")),
                host_rule("*.narrow.test", path("/only", "two")),
                host_rule("", path("/any", "three")),
            )
        ],
        [
            *_hosts({"bar.foo.test": "one", "baz.bar.foo.test": 404, "foo.test": 404, "barfoo.test": 404}),
            *_hosts({"own.foo.test": "two", "OWN.Foo.test": "two", "own.foo.test:80": "two", "own.foo.test:81": "two"}),
            *_hosts({"BAR.FOO.TEST:8080": "one", "bar.fooxtest": 404, "own.foo.test.evil.test": 404}),
            # Only the closest host's paths are tried.
            *_on("narrow.foo.test", {"/only": "two", "/": 404, "/any": 404}),
            *_on("a.narrow.test", {"/only": "two", "/any": 404}),
            *_on("b.a.narrow.test", {"/only": 404, "/any": "three"}),
            *_on("else.test", {"/any": "three", "/": 404}),
            *_on("192.0.2.1", {"/any": "three"}),
        ],
    ),
    Case(
        "default backend",
        [
            ingress(
                "a-default",
                host_rule("a.test", path("/a", "one")),
                host_rule("*.wild.test", path("/a", "one")),
                host_rule("bare.test"),
                host_rule("", path("/any", "two")),
                defaultBackend=backend("three"),
            ),
            ingress("b-neighbour", host_rule("b.test", path("/b", "four")), namespace="other"),
        ],
        [
            *_on("a.test", {"/a": "one", "/b": "three", "/any": "three"}),
            *_on("x.wild.test", {"/a": "one", "/any": "three"}),
            *_on("y.x.wild.test", {"/a": "three", "/any": "two"}),
            *_on("bare.test", {"/any": "three"}),
            *_on("else.test", {"/any": "two", "/": "three"}),
            *_on("b.test", {"/b": "four", "/": 404}, at="b-neighbour"),
        ],
    ),
    Case(
        "nothing but a default backend",
        [ingress("alone", defaultBackend=backend("two", "http-web"))],
        _on("any.test", {"/": "two:8080", "/a?b": "two:8080"}),
    ),
    Case(
        "backends",
        [
            ingress(
                "backends",
                host_rule(
                    "a.test",
                    path("/", "one"),
                    path("/named", "two", port="http"),
                    path("/named-target", "two", port="http-web"),
                    path("/numbered", "two", port=80),
                    path("/no-service", "absent"),
                    path("/no-port", "two", port=81),
                    path("/no-name", "two", port="absent"),
                    path("/elsewhere", "four"),
                    path("/bucket", "") | {"backend": {"resource": {"apiGroup": "a.test", "kind": "B", "name": "c"}}},
                ),
            )
        ],
        [
            *_on("a.test", {"/": "one", "/named": "two", "/named-target": "two:8080", "/numbered": "two:8080"}),
            *_on("a.test", dict.fromkeys(["/no-service", "/no-port", "/no-name", "/elsewhere", "/bucket"], 503)),
        ],
    ),
    Case(
        "several Ingresses",
        [
            ingress("a-old", host_rule("a.test", path("/", "one"), path("/same", "one"), path("/a/b/c", "one"))),
            ingress(
                "b-new", host_rule("a.test", path("/a", "two"), path("/same", "two"), path("/a/b", "three", "Exact"))
            ),
            ingress("c-thief", host_rule("a.test", path("/login", "four"), path("/same", "four")), namespace="other"),
        ],
        [
            request
            for at in ("a-old", "b-new")
            for request in _on(
                "a.test",
                {"/": "one", "/a/x": "two", "/a/b": "three", "/a/b/c/d": "one", "/same": "one", "/login": "one"},
                at,
            )
        ],
    ),
    Case(
        "TLS",
        [
            ingress(
                "secure",
                _all_of("a.test", "one"),
                _all_of("b.test", "two"),
                _all_of("*.wild.test", "three"),
                _all_of("own.wild.test", "one"),
                _all_of("covered.wild.test", "two"),
                _all_of("lost.test", "two"),
                host_rule("", path("/any", "three")),
                tls=[
                    {"hosts": ["lost.test"], "secretName": "absent"},
                    {"hosts": ["a.test"], "secretName": "a"},
                    {"hosts": ["b.test"], "secretName": "b"},
                    {"hosts": ["*.wild.test"], "secretName": "wild"},
                    {"hosts": ["own.wild.test"], "secretName": "own"},
                    {"hosts": ["no-rule.test"], "secretName": "no-rule"},
                    {"secretName": "rest"},
                ],
            )
        ],
        [
            Request("https://a.test/", "one", certificate="a"),
            Request("https://b.test:443/", "two", certificate="b"),
            Request("https://x.wild.test/", "three", certificate="wild"),
            Request("https://own.wild.test/", "one", certificate="own"),
            Request("https://covered.wild.test/", "two", certificate="wild"),
            Request("https://no-rule.test/any", "three", certificate="no-rule"),
            Request("https://else.test/any", "three", certificate="rest"),
            Request("https://else.test/", 404, certificate="rest"),
            Request("https://lost.test/", "two", certificate="rest"),
            *_hosts({"a.test": "one", "lost.test": "two"}),
        ],
        secrets=(
            ("a", "a.test"),
            ("b", "b.test"),
            ("wild", "*.wild.test"),
            ("own", "own.wild.test"),
            ("no-rule", "no-rule.test"),
            ("rest", "rest.test"),
        ),
    ),
    Case(
        "hostile text",
        [
            ingress(
                "hostile",
                host_rule(
                    "a.test",
                    path("/", "one"),
                    *(path(text, "two") for text in (*_ODD_PATHS, *_ODDER_PATHS)),
                    *(path(text, "three") for text in _UNSENDABLE_PATHS),
                ),
            )
        ],
        [
            *_on("a.test", {text + rest: "two" for text in (*_ODD_PATHS, *_ODDER_PATHS) for rest in ("", "/more")}),
            *_on("a.test", {"/%C3%A9": "three", "/a%22b": "two"}),
            *_on("a.test", dict.fromkeys(["/", "/aXb", "/xx", "/its", "/root", "/x", "/x?y", "/a", "/b"], "one")),
        ],
    ),
    Case(
        "classes",
        [
            ingress("by-default", _all_of("default.test", "one"), of_class=None),
            annotated(
                ingress("by-annotation", _all_of("annotated.test", "two"), of_class=None),
                {"kubernetes.io/ingress.class": CLASS},
            ),
            ingress(
                "theirs",
                _all_of("theirs.test", "three"),
                host_rule("default.test", path("/x", "three")),
                of_class="theirs",
            ),
            annotated(
                ingress("theirs-by-annotation", defaultBackend=backend("three"), of_class=None),
                {"kubernetes.io/ingress.class": "theirs"},
            ),
            ingress("nobodys", _all_of("nobodys.test", "three"), of_class="absent"),
        ],
        [
            *_on("default.test", {"/": "one", "/x": "one"}),
            *_hosts({"annotated.test": "two"}, at="by-annotation"),
            *_hosts({"theirs.test": 404, "nobodys.test": 404}),
        ],
        is_default_class=True,
        ignored=("theirs", "theirs-by-annotation", "nobodys"),
    ),
]

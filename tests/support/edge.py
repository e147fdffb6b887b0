"""Clients of a gateway's TLS port, and short ways to write its servers and rules."""

import contextlib
import http.client
import json
import ssl

import h2.connection
import h2.events

from tests.support.objects import istio, server, to

PORT = 18443


def https(*hosts, protocol="HTTPS", number=PORT, **tls):
    return server(*hosts, number=number, protocol=protocol, tls={"mode": "SIMPLE", **tls})


def in_files(pair):
    return {"serverCertificate": str(pair.certificate), "privateKey": str(pair.key)}


def passthrough(*hosts, number=PORT):
    return server(*hosts, number=number, protocol="TLS", tls={"mode": "PASSTHROUGH"})


def tcp_rule(name, *destinations, match=None, hosts=("*",), gateways=("front",), **more):
    rule = {"route": list(destinations), **({"match": [match]} if match else {})}
    return istio("VirtualService", name, hosts=list(hosts), gateways=list(gateways), tcp=[rule], **more)


def tls_rule(name, names, host, subset=None, port=None, gateways=("front",), **more):
    rule = {"match": [{"sniHosts": names}], "route": [to(host, subset, port)]}
    return istio("VirtualService", name, hosts=names, gateways=list(gateways), tls=[rule], **more)


def dial(
    workload,
    name,
    root=None,
    identity=None,
    via="gateway",
    port=PORT,
    alpn=None,
    highest=None,
    ciphers=None,
    curve=None,
):
    """With no root, any certificate is accepted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = bool(root and name)
    if root:
        context.load_verify_locations(root.certificate)
    else:
        context.verify_mode = ssl.CERT_NONE
    if identity:
        context.load_cert_chain(*identity)
    if alpn:
        context.set_alpn_protocols([alpn])
    if highest:
        context.maximum_version = highest
    if ciphers:
        context.set_ciphers(ciphers)
    if curve:
        context.set_ecdh_curve(curve)
    return context.wrap_socket(workload.connect(via, port), server_hostname=name)


def _outcome(status, body):
    return json.loads(body) if body.startswith(b'{"pod"') else {"pod": status}


def ask(connection, host):
    """What the application reports. If none answers, its "pod" is the status. The connection stays open."""
    connection.sendall(f"GET / HTTP/1.1\r\nhost: {host}\r\n\r\n".encode())
    with contextlib.closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        assert not response.will_close
        return _outcome(response.status, response.read())


def reach(workload, name, host=None, **options):
    """Who answers on a new connection: a pod, a status, or "closed"."""
    try:
        with dial(workload, name, **options) as connection:
            return ask(connection, host or name)["pod"]
    except OSError:
        return "closed"


def browse(workload, name, hosts, **options):
    """Who answers for each host, all on one HTTP/2 connection that was made for `name`."""
    session, answers = h2.connection.H2Connection(), []
    session.initiate_connection()
    with dial(workload, name, alpn="h2", **options) as connection:
        assert connection.selected_alpn_protocol() == "h2"
        for host in hosts:
            request = {":method": "GET", ":scheme": "https", ":authority": host, ":path": "/"}
            session.send_headers(session.get_next_available_stream_id(), list(request.items()), end_stream=True)
            events = []
            while not any(isinstance(event, h2.events.StreamEnded) for event in events):
                connection.sendall(session.data_to_send())
                data = connection.recv(65536)
                assert data, "the gateway closed the connection"
                events += session.receive_data(data)
            [headers] = (dict(event.headers) for event in events if isinstance(event, h2.events.ResponseReceived))
            body = b"".join(event.data for event in events if isinstance(event, h2.events.DataReceived))
            answers.append(_outcome(int(headers[b":status"]), body)["pod"])
    return answers

import base64
import json
from datetime import UTC, datetime
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from meshctl.cli import main

KEY = ec.generate_private_key(ec.SECP256R1())
KEY_PEM = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
IDENTITY = "spiffe://cluster.local/ns/book/sa/reviews"


def certificate(serial, last_year, *names):
    name = x509.Name.from_rfc4514_string("O=mesh")
    start, end = datetime(2020, 1, 1, tzinfo=UTC), datetime(last_year, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, KEY.public_key(), serial, start, end)
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def inline(pem):
    return {"inline_bytes": base64.b64encode(pem).decode()}


@pytest.fixture
def show(tmp_path, capsys):
    address = x509.IPAddress(ip_address("10.244.0.5"))
    # A key where Envoy would not think of redacting it, and one that has not been redacted.
    chain = certificate(0xAB, 2200, x509.UniformResourceIdentifier(IDENTITY), address) + KEY_PEM + certificate(2, 2200)
    roots = certificate(3, 2021) + certificate(4, 2200, address)
    secrets = [
        {"name": "default", "tls_certificate": {"certificate_chain": inline(chain), "private_key": inline(KEY_PEM)}},
        {"name": "ROOTCA", "validation_context": {"trusted_ca": {"inline_string": roots.decode()}}},
        {"name": "broken", "tls_certificate": {"certificate_chain": inline(KEY_PEM)}},
        {"name": "token", "generic_secret": {"secret": {"inline_string": "hush"}}},
    ]
    typed = {"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"}
    section = {
        "@type": "type.googleapis.com/envoy.admin.v3.SecretsConfigDump",
        "dynamic_active_secrets": [{"name": each["name"], "secret": typed | each} for each in secrets],
    }
    (tmp_path / "dump.json").write_text(json.dumps({"configs": [section]}))

    def run(*flags):
        assert main(["pc", "secret", "-f", str(tmp_path / "dump.json"), *flags]) == 0
        return capsys.readouterr().out

    return run


def test_a_row_for_each_certificate(show):
    start, end = "2020-01-01T00:00:00Z", "2200-01-01T00:00:00Z"
    assert [line.split() for line in show().splitlines()[1:]] == [
        ["broken", "Leaf", "UNREADABLE", "-", "-", "-", "-"],
        ["default", "Leaf", "VALID", IDENTITY, "ab", start, end],
        ["default", "Chain", "VALID", "O=mesh", "2", start, end],
        ["ROOTCA", "Root", "EXPIRED", "O=mesh", "3", start, "2021-01-01T00:00:00Z"],
        ["ROOTCA", "Root", "VALID", "10.244.0.5", "4", start, end],
    ]


def test_json_holds_facts_about_certificates_and_nothing_of_a_key(show):
    fields = {field for entry in json.loads(show("-o", "json")) for field in entry}
    assert fields == {"name", "type", "status", "identities", "issuer", "serial", "notBefore", "notAfter"}


def test_log_levels_need_a_running_proxy_and_a_real_level(capsys):
    assert main(["pc", "log", "-f", "-"]) == 1
    with pytest.raises(SystemExit):
        main(["pc", "log", "web", "--level=http:loud"])
    errors = capsys.readouterr().err
    assert "a dump holds no log levels" in errors
    assert "'loud' is not a level" in errors

"""Signs JSON Web Tokens, and serves the keys that verify them."""

import base64
import contextlib
import json
from http.server import BaseHTTPRequestHandler

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils


def base64url(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


class Signer:
    def __init__(self, issuer):
        self.issuer = issuer
        self._key = ec.generate_private_key(ec.SECP256R1())
        point = self._key.public_key().public_numbers()
        self.key = {"kty": "EC", "crv": "P-256", "x": base64url(point.x.to_bytes(32))}
        self.key["y"] = base64url(point.y.to_bytes(32))
        self.jwks = json.dumps({"keys": [self.key]})

    def rule(self, **more):
        return {"issuer": self.issuer, **({} if "jwksUri" in more else {"jwks": self.jwks}), **more}

    def token(self, **claims):
        parts = ({"alg": "ES256"}, {"iss": self.issuer, "sub": "alice", **claims})
        signed = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        r, s = utils.decode_dss_signature(self._key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{signed}.{base64url(r.to_bytes(32) + s.to_bytes(32))}"

    def bearer(self, **claims):
        return {"authorization": f"Bearer {self.token(**claims)}"}

    def key_server(self):
        body = self.jwks.encode()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                self.send_response(200)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                """Stay quiet."""

        return Handler


class OpenIdProvider:
    """An issuer's server. `pages` has a status, headers and a body for each path, or None for no answer at all."""

    def __init__(self, signer, path="/dex"):
        self.discovery, self.keys = f"{path}/.well-known/openid-configuration", f"{path}/keys"
        document = {"issuer": signer.issuer, "jwks_uri": f"{signer.issuer.removesuffix('/')}/keys"}
        self.pages = {self.discovery: (200, {}, json.dumps(document)), self.keys: (200, {}, signer.jwks)}
        self.asked = []

    def handler(self):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                provider.asked.append(self.path)
                if (page := provider.pages.get(self.path, (404, {}, ""))) is None:
                    self.rfile.read()
                    return
                status, headers, body = page
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body.encode())

            def log_message(self, *_):
                """Stay quiet."""

        return Handler

"""Certificates made by openssl, which shares no code with our CA."""

import base64
import hashlib
import subprocess
import uuid
from pathlib import Path
from typing import NamedTuple


class Pair(NamedTuple):
    certificate: Path
    key: Path

    def entries(self, certificate="tls.crt", key="tls.key"):
        return {certificate: self.certificate.read_text(), key: self.key.read_text()}


def make(folder, name, issuer=None, is_ca=False, key="ec", subject=None, extensions=None):
    stem = folder / uuid.uuid4().hex
    pair = Pair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    argv = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-subj",
        subject or f"/CN={name}",
        "-out",
        pair.certificate,
        "-keyout",
        pair.key,
    ]
    argv += ["-newkey", key, *(["-pkeyopt", "ec_paramgen_curve:prime256v1"] if key == "ec" else [])]
    argv += ["-addext", f"basicConstraints=critical,CA:{str(is_ca).upper()}"]
    usual = ["keyUsage=keyCertSign,cRLSign" if is_ca else f"subjectAltName=DNS:{name}"]
    argv += [word for extension in (usual if extensions is None else extensions) for word in ("-addext", extension)]
    argv += ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else []
    subprocess.run(argv, check=True, capture_output=True)
    return pair


def revocation_list(issuer, *revoked):
    """The file of a CRL."""
    folder = issuer.key.parent / uuid.uuid4().hex
    folder.mkdir()
    (folder / "index").touch()
    (folder / "config").write_text(f"[ca]\ndefault_ca=own\n[own]\ndatabase={folder}/index\ndefault_md=sha256\n")
    argv = ["openssl", "ca", "-config", folder / "config", "-cert", issuer.certificate, "-keyfile", issuer.key]
    steps = [["-revoke", each.certificate] for each in revoked]
    for step in (*steps, ["-gencrl", "-crldays", "1", "-out", folder / "crl"]):
        subprocess.run([*argv, *step], check=True, capture_output=True)
    return folder / "crl"


def pins(pair):
    """The SHA-256 of the certificate in hexadecimal, and of its public key in base64."""
    argv = ["openssl", "x509", "-in", pair.certificate, "-noout", "-fingerprint", "-sha256", "-pubkey"]
    lines = subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()
    key = base64.b64decode("".join(lines[2:-1]))
    return lines[0].partition("=")[2], base64.b64encode(hashlib.sha256(key).digest()).decode()

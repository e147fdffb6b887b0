"""Certificates made by openssl, which shares no code with our CA."""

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
    usual = ["keyUsage=keyCertSign" if is_ca else f"subjectAltName=DNS:{name}"]
    argv += [word for extension in (usual if extensions is None else extensions) for word in ("-addext", extension)]
    argv += ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else []
    subprocess.run(argv, check=True, capture_output=True)
    return pair

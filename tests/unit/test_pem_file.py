"""Keys reach `ssl` with no file on disk, and with no call that only Linux has."""

import contextlib
import os
import ssl
import stat
from pathlib import Path

from controlplane.pem_file import PemFile
from tests.support import certificates


def test_it_can_be_loaded_again_and_again_and_may_be_long(tmp_path):
    pair = certificates.make(tmp_path, "ca", is_ca=True)
    chain, key = PemFile(pair.certificate.read_bytes() * 300), PemFile(pair.key.read_bytes())
    with contextlib.closing(chain), contextlib.closing(key):
        for _ in range(2):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_cert_chain(chain, key)
            tls.load_verify_locations(chain)
            assert len(tls.get_ca_certs()) == 1


def test_it_is_a_pipe_that_is_gone_once_it_is_closed():
    with contextlib.closing(PemFile(b"key")) as file:
        path = Path(os.fspath(file))
        assert stat.S_ISFIFO(path.stat().st_mode) and path.read_bytes() == b"key"
    assert not path.exists()

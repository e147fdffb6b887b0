"""The certificate authorities that this machine trusts."""

import ssl


def system_roots() -> bytes:
    """As PEM. Proxies are sent these, because Envoy refuses a cluster that names a file which its image lacks."""
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, sorted(roots))).encode()

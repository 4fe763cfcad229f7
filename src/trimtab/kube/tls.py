"""Builds TLS contexts from PEM in memory, so that no key is written to disk."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager


def client_context(authority: bytes, certificate: bytes, key: bytes, *, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Python 3.13 turns strict checks on, and the CAs of EKS and MicroK8s fail them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go, an intermediate CA may be the root of trust.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
            # An empty password makes an encrypted key an error, where OpenSSL would prompt.
            context.load_cert_chain(certificate_path, key_path, password="")
    return context


def server_context(certificate: bytes, key: bytes, client_authority: str = "") -> ssl.SSLContext:
    """It trusts no client's certificate but those of `client_authority`, not even the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if client_authority:
        context.verify_mode = ssl.CERT_OPTIONAL
        context.load_verify_locations(cadata=client_authority)
    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        context.load_cert_chain(certificate_path, key_path, password="")
    return context


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from paths, and a pipe has one."""
    reader, writer = os.pipe()
    try:
        with open(writer, "wb", buffering=0) as stream:
            os.set_blocking(writer, False)  # What overflows the pipe is no key: fail on it, do not hang.
            stream.write(content)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)

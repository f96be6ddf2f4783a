"""TLS for a connection: the context that all connections share, and the names to verify."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
import threading
from collections.abc import Callable
from functools import lru_cache

from rtq._connections import faults
from rtq._connections.address import Address, Node, Tls
from rtq._core.errors import Unavailable

# Threads that connect at the same moment wait for the first one to load the certificates.
_loading = threading.Lock()


def _renew_lock() -> None:
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def dial(
    options: Tls, address: Address, node: Node, dial_tcp: Callable[[], socket.socket]
) -> ssl.SSLSocket:
    with _loading:
        context = _context(options, _file_versions(options))
    *names, last_name = _certificate_names(address, node)
    for name in names:
        try:
            return _shake_hands(context, dial_tcp(), name)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code not in faults.NAME_MISMATCH_CODES:
                raise
    return _shake_hands(context, dial_tcp(), last_name)


def _shake_hands(context: ssl.SSLContext, sock: socket.socket, name: str) -> ssl.SSLSocket:
    try:
        return context.wrap_socket(sock, server_hostname=name)
    except TimeoutError:
        raise faults.NoHandshake from None


def _file_versions(options: Tls) -> tuple[object, ...]:
    """A value that changes when a certificate is renewed, so that it is loaded again."""
    system = ssl.get_default_verify_paths()
    paths = (options.ca_certs, options.certfile, options.keyfile, system.cafile, system.capath)
    return tuple(_file_version(path) for path in paths if path)


def _file_version(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None  # Loading the file reports the error.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16)
def _context(options: Tls, file_versions: object) -> ssl.SSLContext:
    """Cached, because loading the system's CAs takes tens of milliseconds."""
    context = ssl.create_default_context()
    context.check_hostname = options.check_hostname
    context.verify_mode = ssl.CERT_REQUIRED if options.verify else ssl.CERT_NONE
    # Python 3.13 turned both flags on. The strict one refuses the certificates of some private
    # CAs, such as Google's, for lacking an Authority Key Identifier. Setting both here makes a URL
    # work the same on every version.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    option = "ssl_ca_certs"
    try:
        if options.ca_certs:
            context.load_verify_locations(options.ca_certs)
        option = "ssl_certfile or ssl_keyfile"
        if options.certfile:
            context.load_cert_chain(options.certfile, options.keyfile or None, _refuse_passphrase)
    except OSError as error:
        # This may be temporary, since a certificate and its key are not renewed at the same
        # instant.
        raise Unavailable(f"cannot load the URL's {option}: {error.strerror or error}") from None
    return context


def _refuse_passphrase() -> str:
    """Without this, OpenSSL would ask for the passphrase on the terminal."""
    raise OSError("the key is encrypted; give one that has no passphrase")


def _certificate_names(address: Address, node: Node) -> list[str]:
    """The names that the node's certificate may have. Sentinels and cluster nodes often announce IP
    addresses, which few certificates list, so the URL's host names are tried too."""
    host = node[0]
    if not _is_ip(host) or node in address.hosts:
        return [host]
    return [*dict.fromkeys(name for name, _ in address.hosts if not _is_ip(name)), host]


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

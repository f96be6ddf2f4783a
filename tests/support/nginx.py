"""nginx with an example from the docs, and a Chromium that reaches only that."""

from contextlib import contextmanager, suppress
from socket import create_connection

from playwright.sync_api import sync_playwright

from tests.support.processes import Process
from tests.support.servers import free_port, program, tls_lines
from tests.support.waiting import until

NAME = "ops.example.com"
# Browsers treat a loopback address as secure, so the site is reached by a name.
FLAGS = [f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND", "--no-proxy-server"]
# nginx's built-in paths need root.
CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    proxy_bind 127.0.0.2;  # As from another machine: uvicorn trusts only 127.0.0.1's headers.
    %s
}
"""


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


def listens(port):
    with suppress(OSError), create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def nginx(folder, block, edits):
    """Yields the site's address, once each key of `edits` in the block has become its value."""
    port = free_port()
    tls_lines(folder, f"DNS:{NAME}")
    for old, new in (edits | {" 443": f" 127.0.0.1:{port}"}).items():
        assert old in block
        block = block.replace(old, new)
    (folder / "nginx.conf").write_text(CONFIG % block)
    argv = [program("nginx", "/usr/sbin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with Process(argv, folder / "nginx.log") as process:
        try:
            until(lambda: process.poll() is not None or listens(port))
            assert process.poll() is None, process.log
            yield f"{'https' if ' ssl;' in block else 'http'}://{NAME}:{port}"
        finally:
            process.terminate()

"""Private CAs, renewed certificates, and a clear cause for each mistake with TLS."""

import asyncio
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import rtq
from rtq._connections import link
from tests.support.servers import free_port, program, tls_lines

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"


def openssl(folder, words):
    subprocess.run(
        [program("openssl"), *words.split()], cwd=folder, check=True, capture_output=True
    )


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """Two CAs. The first has signed `leaf.pem`, which has no Authority Key Identifier."""
    folder = tmp_path_factory.mktemp("pki")
    (folder / "extensions").write_text(
        "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=none\nsubjectKeyIdentifier=none\n"
    )
    for name in ("ca", "other"):
        openssl(folder, f"req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.pem")
    openssl(folder, f"req {NEW_KEY} -subj /CN=leaf -keyout leaf.key -out leaf.csr")
    signed = "x509 -req -in leaf.csr -CA ca.pem -CAkey ca.key -extfile extensions"
    openssl(folder, f"{signed} -out leaf.pem")
    openssl(folder, "pkey -in leaf.key -aes128 -passout pass:secret -out encrypted.key")
    return folder


@pytest.fixture
def secure(servers, pki):
    """A server with the certificate `leaf.pem`."""
    port = free_port()
    server = servers(
        *(f"tls-port {port}", f"tls-ca-cert-file {pki}/ca.pem", "tls-auth-clients no"),
        *(f"tls-cert-file {pki}/leaf.pem", f"tls-key-file {pki}/leaf.key"),
    )
    server.tls_url = f"rediss://127.0.0.1:{port}"
    return server


@pytest.fixture
def says(run_cli, monkeypatch):
    """Check that a program, sync and async, and `rtq doctor` all name the cause."""
    monkeypatch.setattr(link, "_FIRST_PATIENCE_SECONDS", 0)

    def check(url, words):
        with pytest.raises(rtq.Unavailable, match=words):
            rtq.App(url).counts()
        with pytest.raises(rtq.Unavailable, match=words):
            asyncio.run(rtq.App(url).acounts())
        assert words in " ".join(run_cli("doctor", "--url", url, status=2).output.split())

    return check


@pytest.fixture
def contexts(monkeypatch):
    """The contexts that get made, each as strict as Python 3.13 makes it."""
    made, create = [], ssl.create_default_context

    def create_strict():
        made.append(context := create())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    return made


def test_a_private_ca_needs_no_authority_key_identifier(secure, pki, tmp_path, contexts):
    ca = shutil.copy(pki / "ca.pem", tmp_path)
    assert rtq.App(f"{secure.tls_url}?ssl_ca_certs={ca}").counts()["ready"] == 0
    assert len(contexts) == 1


def test_cas_are_loaded_once_and_again_when_their_file_changes(secure, pki, tmp_path, contexts):
    ca = shutil.copy(pki / "ca.pem", tmp_path)
    url = f"{secure.tls_url}?ssl_ca_certs={ca}"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: rtq.App(url).counts(), range(8)))
    assert len(contexts) == 1
    shutil.copy(pki / "other.pem", ca)
    with pytest.raises(rtq.Unavailable, match="ssl_ca_certs does not hold the CA"):
        rtq.App(url).counts()
    assert len(contexts) == 2


def test_a_self_signed_server_is_named_and_both_ways_out_work(servers, tmp_path, says):
    port = free_port()
    servers(f"tls-port {port}", *tls_lines(tmp_path, "IP:127.0.0.1"))
    url = f"rediss://127.0.0.1:{port}"
    says(url, "is self-signed; give that certificate as ssl_ca_certs, or set ssl_cert_reqs=none")
    for option in (f"ssl_ca_certs={tmp_path}/cert.pem", "ssl_cert_reqs=none"):
        assert rtq.App(f"{url}?{option}").counts()["ready"] == 0


def test_an_unknown_ca_a_wrong_name_and_a_bad_file_are_named(secure, pki, says):
    says(secure.tls_url, "give the certificate of the CA that signed it as ssl_ca_certs")
    by_name = f"{secure.tls_url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={pki}/ca.pem"
    says(by_name, "use a host name that the certificate lists")
    assert rtq.App(f"{by_name}&ssl_check_hostname=off").counts()["ready"] == 0
    says(f"{secure.tls_url}?ssl_ca_certs={pki}/absent", "ssl_ca_certs: No such file")


def test_the_wrong_scheme_for_a_port_is_named(secure, says):
    plain = secure.tls_url.replace("rediss", "redis")
    for url in (plain, plain.replace("//", "//:password@")):
        says(url, "if the port uses TLS, begin the URL with rediss")
    url = f"rediss://127.0.0.1:{secure.port}?socket_connect_timeout=0.3"
    says(url, "if the port does not use TLS, begin the URL with redis")


def test_a_server_that_has_answered_gets_no_advice_on_tls(proxy):
    app = rtq.App(proxy.url)
    app.counts()
    app._client.link.patience, proxy.refusing = 0.1, True
    proxy.cut()
    with pytest.raises(rtq.Unavailable) as caught:
        app.counts()
    assert "TLS" not in str(caught.value)


def test_client_certificates(secure, pki, says):
    secure.client.config_set("tls-auth-clients", "yes")
    url = f"{secure.tls_url}?ssl_ca_certs={pki}/ca.pem"
    says(url, "requires a client certificate")
    says(f"{url}&ssl_certfile={pki}/other.pem&ssl_keyfile={pki}/other.key", "server trusts")
    url += f"&ssl_certfile={pki}/leaf.pem"
    says(f"{url}&ssl_keyfile={pki}/encrypted.key", "the key is encrypted")
    assert rtq.App(f"{url}&ssl_keyfile={pki}/leaf.key").counts()["ready"] == 0

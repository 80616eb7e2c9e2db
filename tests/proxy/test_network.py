"""The proxy inside a company's network. Every server here is on loopback: the company's proxy resolves no name."""

import asyncio
import base64
import contextlib
import datetime
import os
import ssl
from pathlib import Path

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.servers import on_a_thread, proxy
from yarl import URL

from clearhead.errors import SettingsError
from clearhead.proxy import network

HOST, OFFICE = "provider.invalid", "http://office.invalid:3128"


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in [name for name in os.environ if name in network.VARIABLES]:
        monkeypatch.delenv(name)


@pytest.fixture
def company(monkeypatch):
    """A proxy in HTTPS_PROXY that answers in the provider's place, with the certificate in `company.pem`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Company")
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    Path("company.pem").write_bytes(signed.public_bytes(pem))
    Path("key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("company.pem", "key.pem")
    heads = []

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(context)
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}")
            await reader.read()

    @contextlib.asynccontextmanager
    async def serving():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            yield server.sockets[0].getsockname()[1]

    with on_a_thread(serving()) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:pass%40word@127.0.0.1:{port}")
        yield heads


def models():
    with proxy(f"https://{HOST}") as url:
        return httpx2.get(f"{url}/v1/models", headers={"authorization": "Bearer dummy"}, trust_env=False, timeout=30)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_it_goes_through_the_companys_proxy_and_trusts_its_certificate(company, variable, monkeypatch):
    monkeypatch.setenv(variable, str(Path("company.pem").resolve()))
    Path(".netrc").write_text("default login ann password other")
    assert models().status_code == 200
    tunnel, request = company
    assert tunnel.startswith(f"CONNECT {HOST}:443 ") and base64.b64encode(b"ann:pass@word").decode() in tunnel
    assert "Bearer dummy" in request and "Basic" not in request and "dummy" not in tunnel


def test_an_unknown_certificate_is_refused(company):
    response = models()
    assert response.status_code == 502 and "dummy" not in "".join(company)
    assert "SSL_CERT_FILE" in response.text and "word" not in response.text


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        ("https://llm.corp.example", "", False),
        ("https://llm.corp.example", "other.example, .corp.example", True),
        ("https://llm.corp.example", "orp.example", False),
        ("https://llm.corp.example:8443", "llm.corp.example:8443", True),
        ("https://llm.corp.example", "*", True),
        ("https://10.1.2.3", "a.example,10.0.0.0/8", True),
        ("https://11.1.2.3", "10.0.0.0/8", False),
        ("https://localhost:8080", "", True),
        ("http://llm.corp.example", "", True),
    ],
)
def test_no_proxy_and_loopback_are_reached_directly(url, no_proxy, is_direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", OFFICE.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert network.proxy_for(URL(url)) == (None if is_direct else URL(OFFICE))


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://office.invalid")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "missing.pem")
    with pytest.raises(SettingsError, match="bad ALL_PROXY"):
        network.proxy_for(URL(f"https://{HOST}"))
    with pytest.raises(SettingsError, match=r"bad NODE_EXTRA_CA_CERTS: .* missing\.pem"):
        network.certificates()

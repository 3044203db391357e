import json
import shutil
import socket
import ssl
import subprocess

import pytest
from support.server import Server
from support.sockets import OPENINGS, TRANSCRIPTION, last_words, opened
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon import InputError
from antiphon.server import run
from antiphon.server.auth.access import Access

FRIEND, STRANGER = "https://app.example", "https://stranger.example"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_listening_beyond_loopback_needs_a_key_or_a_flag(host, monkeypatch):
    asked = []

    def refuse(address, **_):
        asked.append(address[0])
        raise OSError(0, "no socket is opened here")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(InputError, match=r"--api-key.*--allow-no-key"):
        run.listen(host, 0, Access())
    assert not asked
    for access in (Access("sesame"), Access(allow_no_key=True)):
        with pytest.raises(InputError, match="no socket is opened"):
            run.listen(host, 0, access)
    assert asked == [host, host]


@pytest.mark.parametrize("origin", ["example.org", "https://example.org/page", "https://*.example.org", "http://["])
def test_an_origin_that_no_browser_would_send_is_refused_at_the_start(origin):
    with pytest.raises(InputError, match="--allow-origin"):
        Access(origins=[origin])


def test_only_the_servers_own_page_may_call_it(tiny):
    port = tiny.url.rpartition(":")[2]
    for headers, status in [
        ({}, 200),
        ({"origin": tiny.url}, 200),
        ({"origin": f"http://localhost:{port}", "host": f"localhost:{port}"}, 200),
        ({"host": f"[::1]:{port}"}, 200),
        ({"origin": STRANGER}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": f"http://rebound.example:{port}", "host": f"rebound.example:{port}"}, 403),
        ({"host": f"rebound.example:{port}"}, 403),
    ]:
        assert tiny.http.get("/v1/audio/voices", headers=headers).status_code == status, headers
    for protocol in OPENINGS:
        with pytest.raises(InvalidStatus, match="403"), opened(tiny, protocol, origin=STRANGER):
            pass
    secret = tiny.http.post("/v1/realtime/client_secrets").json()["value"]  # without a key, anyone can make one
    protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
    with pytest.raises(InvalidStatus, match="403"), opened(tiny, "realtime", origin=STRANGER, subprotocols=protocols):
        pass


@pytest.mark.slow
def test_an_allowed_origin_gets_cors_and_may_be_a_proxys_name(asr_flags):
    with Server(*asr_flags, "--allow-origin", "HTTPS://App.example:443/") as server:
        for headers in ({"origin": FRIEND}, {"origin": FRIEND, "host": "app.example"}):
            response = server.http.get("/v1/models", headers=headers)
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, FRIEND)
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        assert server.http.options("/v1/audio/speech", headers={"origin": FRIEND, **asking}).status_code == 200
        assert server.http.get("/v1/models", headers={"origin": STRANGER}).status_code == 403


@pytest.mark.slow
def test_tls_with_a_key_and_logs_that_hold_no_secret(tiny_flags, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl to make a certificate with")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    for files, cause in [((certificate, None), "PEM"), ((tmp_path / "no", key), "No such"), ((None, key), "needs")]:
        with pytest.raises(InputError, match=cause):
            run.Tls(*files).check()
    trust, bearer = ssl.create_default_context(cafile=certificate), {"authorization": "Bearer sesame"}
    with Server(*tiny_flags, "--tls-cert", certificate, "--tls-key", key, api_key="sesame", verify=trust) as server:
        assert server.url.startswith("https://")
        assert server.http.get("/metrics").status_code == 401
        assert server.http.get("/v1/models", headers={**bearer, "origin": STRANGER}).status_code == 403
        for text in ({"input": "Confidential.", "steps": 3}, {"input": "Hi", "voice": "Confidential"}):
            server.http.post("/v1/audio/speech", json=text, headers=bearer)
        with connect(server.socket_url("/api/chat?worker_auth_id=sesame&text_prompt=Confidential"), ssl=trust) as chat:
            assert chat.recv(60) == b"\0"
        with connect(server.socket_url("/api/chat?worker_auth_id=sesame&seed=Confidential"), ssl=trust) as chat:
            assert last_words(chat)[1] == 1008
        secret = server.http.post("/v1/realtime/client_secrets", headers=bearer).json()["value"]
        protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
        url = server.socket_url(f"{TRANSCRIPTION}&resume=new")
        with connect(url, ssl=trust, origin=STRANGER, subprotocols=protocols) as call:
            token = json.loads(call.recv(60))["token"]
        server.wait_until_idle()
        assert '"closed"' in server.log
        assert not [word for word in ("sesame", "Confidential", secret, token) if word in server.log]

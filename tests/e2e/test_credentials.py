"""Every credential against every route."""

import contextlib
import itertools
import json
import re
import time

import pytest
from fastapi.routing import iter_route_contexts
from support.sockets import TRANSCRIPTION, last_words, until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon.server.app import create_app
from antiphon.server.auth.access import Access
from antiphon.server.auth.tokens import Grant, Signer

ROUTES = [
    (method, re.sub("{.*}", "main.js", route.path))
    for route in iter_route_contexts(create_app(None, Access()).routes)
    for method in route.methods or ["SOCKET"]
]
QUERIES = [
    "",
    "resume=new",
    "resume=0",
    "resume=",
    "resume=0&resume=new",
    "duplex=1",
    "duplex=true&resume=0",
    "call_id=rtc_1",
]
FOR_ANYONE = {"/", "/static/main.js", "/health", "/openapi.json", "/docs", "/docs/main.js"}


@pytest.fixture
def credentials(agent):
    """All but the key. The token's call has dropped its link."""
    secret = agent.openai.realtime.client_secrets.create().value
    protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
    with connect(agent.socket_url(f"{TRANSCRIPTION}&resume=new"), subprotocols=protocols) as call:
        ready, greeting = until(call, "session.created")
        call.close(4000)
    expired = Signer(agent.api_key).sign(Grant(int(time.time()) - 1, {}))
    yield {"secret": secret, "token": ready["token"], "expired": expired, "guess": "guess"}, greeting["session"]["id"]
    with connect(agent.socket_url(f"{TRANSCRIPTION}&resume=0"), subprotocols=[f"antiphon-resume.{ready['token']}"]):
        pass


def outcome(server, url, call_id, **settings):
    with contextlib.suppress(InvalidStatus), connect(server.socket_url(url), **settings) as socket:
        try:
            first = json.loads(socket.recv(5))
        except (TimeoutError, ValueError):
            return "a new call"
        if first["type"] == "resume.ready" and json.loads(socket.recv(5))["session"]["id"] == call_id:
            socket.close(4000)
            return "its own call"
        return "refused" if re.search("resume_failed|resume must be", str(first)) else "a new call"
    return "refused"


def test_no_credential_opens_a_socket_that_it_is_not_for(agent, credentials):
    (values, call_id), opened = credentials, set()
    paths = [path for method, path in ROUTES if method == "SOCKET"]
    for (name, value), path, query in itertools.product(values.items(), paths, QUERIES):
        protocols = ["realtime", f"openai-insecure-api-key.{value}", f"antiphon-resume.{value}"]
        url, bearer = f"{path}?{query}&worker_auth_id={value}", {"authorization": f"Bearer {value}"}
        opened.add((name, path, query, outcome(agent, url, call_id, subprotocols=protocols, additional_headers=bearer)))
    assert {way for way in opened if way[-1] != "refused"} == {
        *(("secret", "/v1/realtime", query, "a new call") for query in ("", "resume=new", "resume=0&resume=new")),
        *(("token", "/v1/realtime", query, "its own call") for query in ("resume=0", "duplex=true&resume=0")),
    }


def test_no_credential_opens_an_http_route_that_it_is_not_for(agent, credentials):
    opened = set()
    for (name, value), (method, path) in itertools.product(credentials[0].items(), ROUTES):
        headers = {"authorization": f"Bearer {value}", "sec-websocket-protocol": f"antiphon-resume.{value}"}
        if method != "SOCKET" and agent.http.request(method, f"{path}?resume=0", headers=headers).status_code != 401:
            opened |= {path} if path in FOR_ANYONE else {(name, method, path)}
    assert opened == {*FOR_ANYONE, ("secret", "POST", "/v1/realtime/calls")}


def test_a_token_that_comes_too_late_is_told_so_without_the_key(agent):
    with connect(agent.socket_url(f"{TRANSCRIPTION}&resume=3"), subprotocols=["antiphon-resume.gone"]) as late:
        said, code = last_words(late)
    assert (json.loads(said)["error"]["code"], code) == ("resume_failed", 1008)

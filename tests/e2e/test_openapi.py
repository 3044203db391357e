"""The OpenAPI document is true: for requests made up from it, and for those that succeed."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks
from support.browser import browser_page
from support.sound import FRANCE, wav

from antiphon.server.openapi.operations import OPERATIONS

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def closed(part):
    """A field that the document leaves out is then a fault too."""
    if isinstance(part, dict):
        return {key: closed(own) for key, own in part.items()} | (
            {"additionalProperties": False} if part.get("type") == "object" and "properties" in part else {}
        )
    return [closed(own) for own in part] if isinstance(part, list) else part


def operation_of(server, label):
    method, path = label.split()
    return schemathesis.openapi.from_dict(closed(server.http.get("/openapi.json").json()))[path][method]


def test_the_document_is_valid_and_has_every_operation(agent):
    schema = schemathesis.openapi.from_dict(agent.http.get("/openapi.json").json())
    schema.validate()
    assert {result.ok().label for result in schema.get_all_operations()} == set(OPERATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("label", OPERATIONS)
def test_made_up_requests_get_the_answers_that_it_describes(agent, label):
    operation = operation_of(agent, label)
    modes = list(GenerationMode) if label.startswith("POST /v1/audio") else [GenerationMode.POSITIVE]

    @settings(max_examples=12, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes))
    def ask(case):
        headers = {"Authorization": f"Bearer {agent.api_key}"}
        case.call_and_validate(agent.url, headers=headers, checks=CHECKS)

    ask()


def test_answers_that_succeed_have_the_shapes_that_it_describes(agent, tiny, say):
    def check(server, label, path=None, status=200, **request):
        method, own_path = label.split()
        asked = server.http.build_request(
            method, path or own_path, headers={"authorization": "Bearer sesame"}, **request
        )
        asked.read()
        answer = server.http.send(asked)
        assert answer.status_code == status, answer.text
        operation_of(server, label).Case(path_parameters={"name": "any"}).validate_response(answer, checks=CHECKS)

    recording = wav(say(FRANCE))
    for shape in ("json", "verbose_json", "diarized_json", "vtt"):
        fields = {"response_format": shape, "timestamp_granularities": "word", "include": "logprobs", "speakers": 1}
        check(agent, "POST /v1/audio/transcriptions", data=fields, files={"file": recording})
    for coding in ("wav", "pcmu"):
        check(agent, "POST /v1/audio/speech", json={"input": "Hello.", "response_format": coding})
    check(tiny, "POST /v1/audio/voices", data={"name": "described"}, files={"audio_sample": recording})
    for label in ("GET /v1/audio/voices", "GET /v1/models", "GET /health"):
        check(tiny, label)
        check(agent, label)
    check(tiny, "DELETE /v1/audio/voices/{name}", "/v1/audio/voices/described")
    check(agent, "GET /v1/models/{name}", "/v1/models/whisper-1")
    check(agent, "POST /v1/realtime/client_secrets")


@pytest.mark.slow
def test_its_page_needs_no_network(agent, tmp_path):
    with browser_page(tmp_path) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{agent.url}/docs")
        page.get_by_text("Speaks a text").click()
        page.get_by_text("Try it out").wait_for()
    assert all(url.startswith(agent.url) for url in asked)

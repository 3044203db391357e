"""Any sequence of events, right or wrong, gets well-formed answers, and the server lives and frees its slots."""

import contextlib
import json

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from openai.types.live import ServerEvent
from pydantic import TypeAdapter
from support.realtime import validated
from support.sockets import OPENINGS, append
from support.sound import babble
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from antiphon.audio.ogg_opus import OpusWriter

SOUND = babble("Hello there", 24_000)[:9600]
APPEND = append(SOUND)
ITEM = {"id": "a", "type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
TOOL = {"type": "function", "name": "f", "parameters": {"type": "object"}}
VAD = {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 200, "idle_timeout_ms": 5000}


def events(*plain, **with_fields):
    """Keywords have __ for a dot."""
    return [{"type": kind} for kind in plain] + [{"type": k.replace("__", "."), **v} for k, v in with_fields.items()]


REALTIME = [
    APPEND,
    *events(
        *("input_audio_buffer.commit", "input_audio_buffer.clear", "response.create", "response.cancel"),
        session__update={"session": {"instructions": "Hi", "tools": [TOOL], "max_output_tokens": 5}},
        conversation__item__create={"item": ITEM, "previous_item_id": "root"},
        conversation__item__retrieve={"item_id": "a"},
        conversation__item__delete={"item_id": "a"},
        conversation__item__truncate={"item_id": "a", "content_index": 0, "audio_end_ms": 0},
        response__create={"response": {"conversation": "none", "input": [ITEM], "metadata": {"a": "b"}}},
    ),
    *events(
        session__update={"session": {"audio": {"input": {"format": {"type": "audio/pcmu"}, "turn_detection": VAD}}}}
    ),
    *events(session__update={"session": {"type": "transcription", "audio": {"input": {"turn_detection": None}}}}),
]
EVENTS = {
    "realtime": REALTIME,
    "conversation": REALTIME,
    "vllm": [
        APPEND,
        *events(input_audio_buffer__commit={"final": True}, session__update={"model": "whisper-1", "language": "en"}),
    ],
    "live": events(
        *("session.input_audio.mute", "session.input_audio.unmute", "session.close"),
        session__start={"session": {"instructions": "Hi", "audio": {"format": {"type": "audio/pcm", "rate": 16_000}}}},
        session__input_audio__append={"audio": APPEND["audio"]},
        session__commentary__append={"content": "Hi"},
        session__update={"session": {}},
    ),
    "omni": [
        APPEND | {"seq": 1, "epoch": 0, "final": True, "payload": {"format": "pcm16", "sample_rate_hz": 24_000}},
        APPEND,
        *events(
            *("input_audio_buffer.commit", "response.cancel", "session.heartbeat", "session.close"),
            session__update={"session": {"sample_rate_hz": 24_000, "temperature": 0.5, "seed": 1}},
        ),
    ],
    "speech": events(
        *("input.done", "input.cancel", "session.close"),
        input__text={"text": "Hi. "},
        session__config={"steps": 3, "seed": 1, "speed": 2, "response_format": "pcm", "split_granularity": "clause"},
    ),
    "moshi": [],
}
JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 2**70, 1e308, "", "a", "\0", "é" * 300]) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id"]), inner),
    max_leaves=3,
)


def spoiled(data, value):
    """With one part, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value) or data.draw(st.integers(0, 4)) == 4:
        return data.draw(JUNK)
    key, copy = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))), value.copy()
    copy[key] = spoiled(data, value[key])
    return copy


class Caller(RuleBasedStateMachine):
    def __init__(self, server, protocol, seen):
        super().__init__()
        self.server, self.protocol, self.resources = server, protocol, contextlib.ExitStack()
        self.seen = seen
        self.connect(False)

    def connect(self, opens):
        self.resources.close()
        self.opus = OpusWriter(24_000)
        path, opening = OPENINGS.get(self.protocol, ("/v1/realtime", None))
        key = {"authorization": f"Bearer {self.server.api_key}"}
        self.socket = self.resources.enter_context(
            connect(self.server.socket_url(path), additional_headers=key, max_queue=None)
        )
        if opening and (opens or self.protocol == "vllm"):
            self.send(json.dumps(opening))

    @initialize(opens=st.sampled_from([True, True, False]))
    def start(self, opens):
        self.connect(opens)

    @rule(data=st.data(), wrong=st.booleans())
    def event(self, data, wrong):
        if self.protocol == "moshi":
            page = self.opus.write(SOUND)
            return self.send(b"\1" + page[: data.draw(st.integers(0, len(page))) if wrong else None])
        event = data.draw(st.sampled_from(EVENTS[self.protocol]))
        self.send(json.dumps(spoiled(data, event) if wrong else event))

    another_event = rule(data=st.data(), wrong=st.booleans())(lambda self, data, wrong: self.event(data, wrong))

    @rule(frame=st.binary(max_size=40) | st.text(max_size=20))
    def noise(self, frame):
        self.send(frame)

    def send(self, frame):
        """Then one that must be refused, whose answer shows that the frame has been dealt with."""
        is_moshi = self.protocol == "moshi"
        marker = "must be binary" if is_moshi else "nested deeper"
        try:
            self.socket.send(frame)
            self.socket.send("text" if is_moshi else '{"a":' * 100 + "0" + "}" * 100)
            while marker not in self.checked(self.socket.recv(60)):
                pass
        except ConnectionClosed:
            assert self.socket.close_code in (1000, 1008)
            self.connect(True)

    def checked(self, frame):
        if self.protocol == "moshi":
            assert frame[0] in (0, 1, 2, 5)
            self.seen.add(frame[0])
            return frame[1:].decode() if frame[0] == 5 else ""
        if isinstance(frame, bytes):
            assert self.protocol == "speech"
            return ""
        event = json.loads(frame)
        self.seen.add(event["type"])
        assert "model_error" not in frame
        if self.protocol in ("realtime", "conversation"):
            validated(event)
        elif self.protocol == "live":
            LIVE_EVENT.validate_python(event)
        return frame

    @rule()
    def pause(self):
        """The models get a word in."""
        with contextlib.suppress(TimeoutError, ConnectionClosed):
            self.checked(self.socket.recv(0.05))

    def teardown(self):
        self.resources.close()
        self.server.wait_until_idle()
        assert "Traceback" not in self.server.log, self.server.log[self.server.log.index("Traceback") :][:6000]


LIVE_EVENT = TypeAdapter(ServerEvent)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", EVENTS)
def test_any_sequence_of_events_is_answered(protocol, request):
    server = request.getfixturevalue("agent" if protocol == "conversation" else "tiny")
    limits = settings(max_examples=15, stateful_step_count=20, phases=[Phase.generate])
    seen = set()
    run_state_machine_as_test(lambda: Caller(server, protocol, seen), settings=limits)
    assert len(seen) >= 3, "the events never got as far as a model"

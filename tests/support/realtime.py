"""A Realtime client on the official package, which checks every event against that package's types."""

import base64
import contextlib
import json
import time

import numpy as np
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from antiphon.audio.pcm import as_samples, to_pcm16
from support.sound import pieces, silence, wav

RATE = 24_000
MANUAL = {"audio": {"input": {"turn_detection": None}}}
COMPLETED = "conversation.item.input_audio_transcription.completed"
DELTA = "conversation.item.input_audio_transcription.delta"
_EVENT = TypeAdapter(RealtimeServerEvent)


def validated(event):
    _EVENT.validate_python(event)
    return event


class Caller:
    def __init__(self, connection):
        self.connection = connection

    def send(self, kind, **fields):
        self.connection.send({"type": kind, **fields})

    def receive(self):
        return validated(json.loads(self.connection.recv_bytes()))

    def until(self, kind):
        events = [self.receive()]
        while events[-1]["type"] != kind:
            assert events[-1]["type"] != "error", events[-1]
            events.append(self.receive())
        return events

    def update(self, **session):
        self.connection.session.update(session=session)
        return self.until("session.updated")[-1]["session"]

    def speak(self, samples, then_silence_s=0.0, paced=False):
        for packet in pieces(np.concatenate([samples, silence(then_silence_s, RATE)]), RATE // 50):
            self.connection.input_audio_buffer.append(audio=base64.b64encode(to_pcm16(packet)).decode())
            time.sleep(0.02 if paced else 0)

    def write(self, text, role="user", **fields):
        item = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}], **fields}
        self.connection.conversation.item.create(item=item)
        return self.until("conversation.item.done")[-1]["item"]

    def respond(self, **response):
        self.send("response.create", response=response)
        return self.until("response.done")


@contextlib.contextmanager
def call(server, transcription=False):
    target = {"extra_query": {"intent": "transcription"}} if transcription else {"model": "gpt-realtime"}
    with server.openai.realtime.connect(**target) as connection:
        caller = Caller(connection)
        assert caller.receive()["type"] == "session.created"
        yield caller


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]


def audio_of(events, law=None):
    data = b"".join(base64.b64decode(event["delta"]) for event in of_type("response.output_audio.delta", events))
    return law.decode(data) if law else as_samples(np.frombuffer(data, "<i2"))


def heard_in(engine, events):
    return engine.transcribe(wav(audio_of(events), RATE)).text

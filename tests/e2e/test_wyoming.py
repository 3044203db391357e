"""The `wyoming` package's client, used as Home Assistant uses it."""

import socket

import numpy as np
import pytest
from support.calls import in_loop
from support.sound import FRANCE, STORY, pieces, wav, words
from wyoming import asr, audio, tts
from wyoming.client import AsyncTcpClient
from wyoming.event import Event
from wyoming.info import Describe, Info

from antiphon.audio.pcm import to_pcm16


@pytest.fixture
def client(server):
    yield AsyncTcpClient("127.0.0.1", server.port("Wyoming"))
    server.wait_until_idle()


async def send(client, *events):
    for event in events:
        await client.write_event(event if isinstance(event, Event) else event.event())


async def read_until(client, kind):
    events = [await client.read_event()]
    while events[-1].type != kind:
        events.append(await client.read_event())
    return events


def heard_in(engine, events):
    chunks = [audio.AudioChunk.from_event(event) for event in events if event.type == "audio-chunk"]
    return engine.transcribe(wav(np.frombuffer(b"".join(chunk.audio for chunk in chunks), "<i2"), chunks[0].rate)).text


@in_loop
async def test_it_describes_what_is_loaded(client):
    async with client:
        await send(client, Event("unknown"), Describe())
        info = Info.from_event(await client.read_event())
    [listening], [speaking] = info.asr, info.tts
    assert listening.installed and listening.supports_transcript_streaming and speaking.supports_synthesize_streaming
    assert ({"en", "de"} <= set(listening.models[0].languages), speaking.voices[0].languages) == (True, ["en"])


@in_loop
async def test_it_transcribes_any_format_and_streams_the_text_so_far(client, say):
    stereo = (np.repeat(say(FRANCE, 44_100), 2) * 2.0**30).astype("<i4").tobytes()
    async with client:
        for text, shape, data in [
            (STORY, (16_000, 2, 1), to_pcm16(say(STORY))),
            (FRANCE, (44_100, 4, 2), stereo),
            ("", (16_000, 2, 1), b""),
        ]:
            chunks = [audio.AudioChunk(*shape, piece) for piece in pieces(data, 1001)]
            await send(client, asr.Transcribe(language="en-US"), audio.AudioStart(*shape), *chunks, audio.AudioStop())
            start, *so_far, whole, _ = await read_until(client, "transcript-stop")
            assert (start.type, words(asr.Transcript.from_event(whole).text)) == ("transcript-start", words(text))
            assert bool(so_far) == bool(text) and all(whole.data["text"].startswith(own.data["text"]) for own in so_far)


@in_loop
async def test_it_speaks_a_whole_text_and_a_streamed_one_once(client, engine):
    async with client:
        await send(client, tts.Synthesize(FRANCE, tts.SynthesizeVoice("default")))
        assert heard_in(engine, await read_until(client, "audio-stop")) == FRANCE
        await send(client, tts.SynthesizeStart(), *map(tts.SynthesizeChunk, pieces(STORY[:110], 7)))
        early = await read_until(client, "audio-chunk")
        await send(client, tts.SynthesizeChunk(STORY[110:]), tts.Synthesize(STORY), tts.SynthesizeStop())
        events = early + await read_until(client, "synthesize-stopped")
    assert words(heard_in(engine, events)) == words(STORY)
    assert [event.type for event in events if event.type != "audio-chunk"] == [
        "audio-start",
        "audio-stop",
        "synthesize-stopped",
    ]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "not valid JSON"),
        (b"x" * 100_000, "too long"),
        (b'{"type": "audio-chunk", "payload_length": 99999999999}\n', "too large"),
        (b'{"type": "x", "data_length": -1}\n', "data_length"),
        (b'{"type": "audio-start", "data": {"rate": 16000, "width": 7, "channels": 1}}\n', "width"),
        (b'{"type": "audio-start", "data": {"rate": 0, "width": 2, "channels": 1}}\n', "sample rate"),
        (b'{"type": "synthesize", "data": {"text": "Hi.", "voice": {"name": "nobody"}}}\n', "no voice"),
        (b'{"type": "synthesize", "data": {"text": "%s"}}\n' % (b"a" * 5000), "limit is 4096"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_mistake_gets_an_error_and_the_connection_closes(server, sent, cause):
    with socket.create_connection(("127.0.0.1", server.port("Wyoming")), 30) as connection:
        connection.sendall(sent)
        answer = connection.makefile().read()
    assert answer.startswith('{"type": "error"') and cause in answer


@in_loop
async def test_a_client_that_leaves_midway_frees_its_slot(server, client):
    async with client:
        await send(client, audio.AudioStart(16_000, 2, 1))
        await read_until(client, "transcript-start")
        assert server.streams()["asr"] == 1

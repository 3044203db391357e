"""Damaged input to each parser of our own gives a result or one of our errors, and never another exception."""

import asyncio
import contextlib
import functools
import io
import json
import warnings
import zipfile

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import endpoint
from support.sound import babble, pieces, wav

from antiphon import AntiphonError, AudioWarning, InputError, ModelError
from antiphon.audio import container, ogg_opus
from antiphon.audio.decode import AudioReader, Bounds
from antiphon.audio.encode import encode
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.frontend.endpoint.completions import Completions
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.voices import VoiceStore
from antiphon.models.llama import calls
from antiphon.text.english import in_words, is_english

pytestmark = pytest.mark.slow
fuzz = settings(max_examples=300)
SOUND = babble("Some words here", 24_000)[:14_400]
EDITS = st.lists(
    st.tuples(
        st.integers(-120, 120) | st.integers(0, 40_000),
        st.sampled_from([b"\0", b"\xff", b"\xff" * 4, bytes(4), b"OggS\0"]) | st.binary(max_size=4),
        st.sampled_from([None, None, None, 0, 9, 10**6]),  # how much it replaces; None is its own length
    ),
    min_size=1,
    max_size=4,
)


def damaged(data, edits):
    data = bytearray(data)
    for at, new, length in edits:
        at %= len(data) or 1
        data[at : at + (len(new) if length is None else length)] = new
    return bytes(data)


def joined(*fragments):
    return st.lists(st.sampled_from(fragments) | st.text(max_size=2), max_size=14).map("".join)


@functools.cache
def recordings():
    kinds = [{}, {"endian": "BIG"}, {"format": "RF64"}, {"format": "AIFF"}]
    webm = b"\x1a\x45\xdf\xa3\x80\x18\x53\x80\x67\x01" + b"\xff" * 7 + b"\xa3" * 9
    return [*(wav(SOUND, **kind) for kind in kinds), *(encode([SOUND], f, 24_000) for f in ("mp3", "opus")), webm]


@fuzz
@given(st.integers(0, 6), EDITS, st.integers(0, 40_000))
def test_containers(index, edits, last_packet_end):
    data = damaged(recordings()[index], edits)
    head, tail = data[: container.HEAD_BYTES], data[-container.TAIL_BYTES :]
    assert container.is_cut_off(head, tail, len(data), last_packet_end) in (True, False)
    quiet = warnings.catch_warnings(action="ignore", category=AudioWarning)
    with contextlib.suppress(InputError), quiet, AudioReader(data, Bounds(seconds=60)) as reader:
        assert all(np.isfinite(block).all() for block in reader)


@fuzz
@given(st.integers(0, 3), EDITS, st.booleans(), st.integers(1, 500))
def test_ogg_opus(index, edits, has_checksum, size):
    writer, reader = ogg_opus.OpusWriter(24_000), ogg_opus.OpusReader()
    pages = [b"OggS" + page for page in (writer.write(SOUND[:1920]) + writer.write(SOUND[:1920])).split(b"OggS")[1:]]
    pages[index] = damaged(pages[index], edits)
    if has_checksum:
        pages[index] = ogg_opus.with_checksum(pages[index])
    for piece in pieces(b"".join(pages), size):
        with contextlib.suppress(InputError):
            assert all(samples.ndim == 1 and np.isfinite(samples).all() for samples in reader.read(piece))


CALL_PARTS = '<tool_call> [TOOL_CALLS] { } [ ] , : "name" "arguments" "sample_offered" NaN 1e999 null "\\ud800" }}'


@fuzz
@given(joined(*CALL_PARTS.split(), '{"name":', '{"name": "sample_offered", "arguments": {"a":', "[" * 2000, "9" * 5000))
def test_tool_calls(text):
    assert 0 <= calls.spoken_length(text) <= len(text)
    with contextlib.suppress(ModelError):
        for call in calls.read_calls(text, calls.SAMPLE_TOOLS):
            assert (call.name, type(json.loads(call.arguments))) == ("sample_offered", dict)


@settings(max_examples=150)
@given(EDITS, st.integers(1, 200))
def test_server_sent_events(edits, size):
    chunks = [*endpoint.call_chunks(0, "f", '{"a": 1}'), *endpoint.says("<think>a</think>Hi")[:-1]]
    body = damaged(b"".join(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks), edits)

    async def stream():
        for piece in pieces(body, size):
            yield piece

    async def read():
        answer = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=stream())
        chat._http = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: answer))
        await chat.reply(Chat((Message("user", "Hi"),)), ChatOptions(), told.append)

    chat, told = completions(), []
    with contextlib.suppress(ModelError):
        asyncio.run(read())
        assert type(told[-1]).__name__ == "OutputEnded"


@functools.cache
def completions():
    return Completions(ChatEndpoint("http://127.0.0.1/v1", "m"), None)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    store = VoiceStore(tmp_path_factory.mktemp("voices"))
    store.add("a", wav(SOUND))
    [path] = store.folder.iterdir()
    return store, path, io.BytesIO(path.read_bytes())


@fuzz
@given(
    edits=EDITS,
    field=st.sampled_from([None, None, "version", "name", "ref_text", "created_at"]),
    value=st.sampled_from([None, 1.5, [], "x"]),
)
def test_saved_voices(saved, edits, field, value):
    store, path, good = saved
    if field:
        with zipfile.ZipFile(good) as old, zipfile.ZipFile(path, "w") as new:
            new.writestr("voice.json", json.dumps(json.loads(old.read("voice.json")) | {field: value}))
            new.writestr("clip", old.read("clip"))
    else:
        path.write_bytes(damaged(good.getvalue(), edits))
    assert all(isinstance(voice.name, str) and isinstance(voice.ref_text, str) for voice in store.all())
    with contextlib.suppress(AntiphonError):
        assert store.load("a", 16_000)[1]


ENGLISH_PARTS = "0 1 12 31 007 1999 $ € £ % . , : / - + ° # @ st th s am PM May Dr. km No. II ٣ ² ½ million"


@settings(max_examples=1000)
@given(joined(*ENGLISH_PARTS.split(), " ", "9" * 400, "9" * 5000), st.booleans())
def test_english(text, day_first):
    assert is_english(text) in (True, False)
    assert bool(in_words(text, day_first).strip()) or not any(character.isalnum() for character in text)

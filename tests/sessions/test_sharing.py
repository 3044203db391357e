"""What one session does at length, it does without holding what the others need."""

import ast
import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.sound import FRANCE, only, silence, wav

import antiphon
from antiphon.audio.decode import AudioReader
from antiphon.audio.format import AudioFormat
from antiphon.audio.resample import Resampler
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import Loaded, ModelInfo
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.sessions import Sessions
from antiphon.sessions.files import afeed


@pytest.mark.parametrize("job", ["speech", "conversation"])
def test_a_voices_audio_is_converted_by_its_reader_in_short_pieces_and_under_no_lock(engine, say, monkeypatch, job):
    if job == "speech":
        stream, said = engine.open_speech(sample_rate=8000), FRANCE
    else:
        stream, said = engine.open_conversation(sample_rate=16_000), say(FRANCE)
    stream.push(said)
    stream.finish()
    calls, process = [], Resampler.process

    def watched(resampler, samples, **flags):
        calls.append((threading.current_thread(), engine._client._lock._is_owned(), len(samples)))
        return process(resampler, samples, **flags)

    monkeypatch.setattr(Resampler, "process", watched)
    assert only(antiphon.Audio, list(stream))
    assert {call[:2] for call in calls} == {(threading.current_thread(), False)}
    assert max(call[2] for call in calls) == 22_050 // 2


def test_files_that_wait_for_room_hold_no_thread():
    """The backend takes nothing, so each file fills its window. There are more of them than threads."""
    backend = SimpleNamespace(load=lambda *_: Loaded(ModelInfo("stuck", "asr", 8, "f32", 16_000), 1 << 40), send=id)
    sessions = Sessions(EngineClient(lambda *_: backend, Admission(allow_slow=True)))
    sessions.client.load(None, None)
    opened = [sessions.transcribe(TranscribeOptions(live=False), AudioFormat(16_000)) for _ in range(3)]

    async def upload(session):
        with AudioReader(wav(silence(60))) as reader:
            await afeed(reader, session)

    async def all_wait():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        uploads = [asyncio.ensure_future(upload(session)) for session in opened]
        try:
            async with asyncio.timeout(30):
                while any(session.channels[0].has_room for session in opened):
                    await asyncio.to_thread(int)
            assert not any(upload.done() for upload in uploads)
        finally:
            for session in opened:
                session.cancel()
            await asyncio.gather(*uploads, return_exceptions=True)

    asyncio.run(all_wait())


def test_no_lock_is_taken_outside_the_module_that_makes_it():
    trees = {path: ast.parse(path.read_text()) for path in Path(antiphon.__file__).parent.rglob("*.py")}
    makers = {}
    for path, tree in trees.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Assign)):
            for target, value in zip(
                *(getattr(part, "elts", [part]) for part in (node.targets[0], node.value)), strict=False
            ):
                if isinstance(target, ast.Attribute) and ast.unparse(value).endswith(
                    ("Lock()", "Condition()", "new_condition()")
                ):
                    makers.setdefault(target.attr, set()).add(path)
    assert {"_lock", "_changed"} <= makers.keys()
    for path, tree in trees.items():
        entered = [node.context_expr for node in ast.walk(tree) if isinstance(node, ast.withitem)]
        for lock in (own for own in entered if isinstance(own, ast.Attribute) and own.attr in makers):
            assert path in makers[lock.attr], f"{path.name} takes {ast.unparse(lock)}"

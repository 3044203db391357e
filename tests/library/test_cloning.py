"""VoxCPM2 through the library and the command line. Random weights say no words, so samples are counted."""

import gc
import itertools
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
from support.checkpoints import tiny_voxcpm
from support.server import wait_for
from support.sound import FRANCE, STORY, only, silence, wav

import antiphon
from antiphon import Audio, AudioWarning, InputError, ModelError, Notice
from antiphon.frontend.voices import VoiceStore
from antiphon.models.voxcpm.model import VoxCPM
from antiphon.models.voxcpm.speaker import Speaker

PATCH = 7680
QUICK = {"seed": 1, "steps": 3}


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    return tmp_path_factory.mktemp("voices")


@pytest.fixture(scope="module")
def vox(voxcpm, voxtral, voices):
    with antiphon.Engine(tts=voxcpm, asr=voxtral, weights="f32", voices_dir=voices, allow_slow=True).load() as engine:
        yield engine


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    folder = tiny_voxcpm(tmp_path_factory.mktemp("endless"), stops="never")
    with antiphon.Engine(tts=folder, weights="f32", allow_slow=True).load() as engine:
        yield engine


@pytest.fixture
def steps(monkeypatch):
    """(kind, streams) of each step."""
    seen, step = [], VoxCPM.step
    monkeypatch.setattr(VoxCPM, "step", lambda self, kind, own: seen.append((kind, len(own))) or step(self, kind, own))
    return seen


def samples_of(events):
    return np.concatenate([event.samples for event in only(Audio, events)])


def streamed(engine, texts, **settings):
    with engine.open_speech(**settings) as stream:
        for text in texts:
            stream.push(text)
        stream.finish()
        return list(stream)


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_full_batch_equals_each_alone_and_every_stage_is_shared(vox, say, steps):
    texts = [f"{'Word ' * n}{FRANCE}" for n in range(16)]
    settings = [{"seed": n, "steps": 3, "ref_audio": wav(say(STORY)[n * 999 :][:80_000])} for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda n: vox.speak(texts[n], **settings[n]).samples, range(16)))
    assert {kind for kind, count in steps if count > 1} >= {"voice", "prefill", "patch", "decode"}
    for n in range(16):
        assert_close(together[n], vox.speak(texts[n], **settings[n]).samples)


def test_streamed_equals_whole_and_no_chunk_shares_memory(vox):
    chunks = only(Audio, streamed(vox, list(STORY), **QUICK))
    assert_close(samples_of(chunks), vox.speak(STORY, **QUICK).samples)
    assert chunks[0].samples.size == PATCH
    assert not any(np.shares_memory(a.samples, b.samples) for a, b in itertools.pairwise(chunks))


def test_later_patches_are_decoded_together_and_the_cap_flushes_them_and_says_why(endless, steps):
    """Also case S4."""
    events = streamed(endless, ["Hi"], live=False, **QUICK)
    kinds = [kind for kind, _ in steps]
    assert samples_of(events).size == (6 * 3 + 10) * PATCH  # "▁", "H" and "i"
    assert kinds[kinds.index("patch") :][:7] == ["patch", "decode", "patch", "patch", "patch", "patch", "decode_many"]
    assert ["did not stop" in notice.message for notice in only(Notice, events)] == [True]
    with pytest.warns(AudioWarning, match="cut at 4.5 s"):
        endless.speak("Hi", **QUICK)


@pytest.mark.parametrize("fault", ["nan", "exception"])
def test_an_error_first_flushes_what_is_held(endless, monkeypatch, fault):
    expected, draw, count = streamed(endless, ["Hi"], live=False, **QUICK), Speaker._draw, iter(range(99))
    bad = torch.full((4, 64), torch.nan) if fault == "nan" else None
    monkeypatch.setattr(Speaker, "_draw", lambda self: draw(self) if next(count) < 7 else bad)
    events = []
    with endless.open_speech(live=False, **QUICK) as stream, pytest.raises(ModelError):
        stream.push("Hi")
        stream.finish()
        events.extend(stream)
    assert_close(samples_of(events), samples_of(expected)[: 7 * PATCH])


@pytest.mark.parametrize("cloned", [False, True])
def test_a_thousand_words_are_split_at_sentences_in_one_voice(vox, say, monkeypatch, cloned):
    text, begin, pieces = " ".join([STORY] * 31), Speaker.begin, []

    def watched(self, text, *rest):
        piece = begin(self, text, *rest)
        pieces.append((text, piece.reference_length and piece.inputs[: piece.reference_length].numpy().tobytes()))
        return piece

    monkeypatch.setattr(Speaker, "begin", watched)
    audio = vox.speak(text, seed=1, steps=2, ref_audio=wav(say(FRANCE)) if cloned else None)
    assert len(text.split()) > 1000
    assert audio.text == text == " ".join(piece for piece, _ in pieces)
    assert [piece[-1] for piece, _ in pieces] == ["."] * 62
    # Without a recording, the first three seconds become one; a piece here may be as short as four patches.
    assert len({voice for _, voice in pieces[0 if cloned else 5 :]}) == 1
    assert all(voice for _, voice in pieces[1:])


@pytest.mark.parametrize("ref_text", [None, "What is the"])
def test_none_of_an_abrupt_clip_is_in_the_output(endless, say, ref_text):
    events = streamed(endless, ["Hi"], ref_audio=wav(say(FRANCE)[:13_001]), ref_text=ref_text, **QUICK)
    assert samples_of(events).size == (6 * 3 + 10) * PATCH


def test_an_encoded_voice_is_cached(vox, say, steps):
    clip = wav(say(STORY)[7:70_000])
    first = vox.speak(FRANCE, voice=clip, **QUICK)
    assert {"voice", "prefill"} <= {kind for kind, _ in steps}
    steps.clear()
    assert_close(vox.speak(FRANCE, ref_audio=clip, **QUICK).samples, first.samples)
    assert [kind for kind, _ in steps if kind in ("voice", "prefill")] == ["prefill"]  # the text alone


def test_a_stream_that_sits_out_keeps_its_state_while_others_come_and_go(vox):
    first, second = STORY[:97], STORY[97:]
    with vox.open_speech(**QUICK) as waiting, vox.open_speech(seed=5) as silent:
        waiting.push(first)
        events = [next(iter(waiting))]
        for seed in range(3):
            with vox.open_speech(seed=seed) as cancelled:
                cancelled.push(STORY)
                next(iter(cancelled))
            vox.speak(FRANCE, seed=seed, steps=2)
        waiting.push(second)
        for stream in (waiting, silent):
            stream.finish()
        assert_close(samples_of([*events, *waiting]), vox.speak(STORY, **QUICK).samples)
        assert not list(silent)


def test_cancelling_in_mid_sentence_ends_the_audio_and_frees_the_slot(endless):
    for _ in range(20):  # more than there are slots
        stream = endless.open_speech(**QUICK)
        stream.push(STORY)
        next(iter(stream))
        stream.cancel()
        assert not list(stream)


def test_dropped_streams_are_freed_with_one_warning(vox, caplog):
    def has_room():
        try:
            vox.open_speech().cancel()
        except antiphon.BusyError:
            return False
        return True

    leaked = [vox.open_speech() for _ in range(16)]
    assert not has_room()
    leaked.clear()
    gc.collect()
    wait_for(lambda: not any(vox._client.admission.taken.values()))
    assert has_room()
    assert caplog.text.count("dropped while open") == 1


def test_bad_requests_are_refused_before_they_take_a_slot(vox, say):
    clip = wav(say(FRANCE))
    for settings, message in [
        ({"ref_text": "Hello"}, "needs that recording"),
        ({"ref_audio": clip, "ref_text": "Hello", "instructions": "Calm"}, "exclude each other"),
        ({"ref_audio": clip, "voice": clip}, "once"),
        ({"ref_audio": wav(silence(3))}, "silent"),
        ({"ref_audio": wav(say(FRANCE)[:4000])}, "too short"),
        ({"ref_audio": wav(np.resize(say(FRANCE), 61 * 16_000))}, "too long"),
        ({"ref_audio": b"not audio"}, "not audio"),
        ({"voice": "nobody"}, "no voice 'nobody'"),
        ({"voice": "n" * 5000}, "no voice"),
        ({"instructions": "x" * 3000}, "limit is 2048"),
        ({"steps": 1}, "steps"),
        ({"seed": 2**64}, "seed"),
        ({"guidance": float("nan")}, "guidance"),
    ]:
        with pytest.raises(InputError, match=message):
            vox.open_speech(**settings)
    assert [vox.speak(text).samples.size for text in ("...", "😀")] == [0, 0]


@pytest.mark.parametrize("speed", [0.25, 0.8, 4])
def test_speed_changes_the_length(endless, speed):
    events = streamed(endless, ["Hi"], speed=speed, **QUICK)
    assert samples_of(events).size == pytest.approx(28 * PATCH / speed, rel=0.04)


def test_the_cascade_hears_through_voxtral_and_speaks_through_voxcpm(vox, say):
    reply = vox.converse(wav(say(FRANCE)[:8000]), voice=wav(say(STORY)), prompt="Answer in one word.")
    assert reply.heard
    assert reply.audio.sample_rate == 48_000
    assert reply.audio.samples.size >= 4 * PATCH
    with vox.open_transcription(sample_rate=16_000) as stream:
        stream.push(say(FRANCE))
        stream.finish()
        list(stream)
    assert set(stream.timings_s) == {"asr.listen", "asr.encode", "asr.decode"}


def test_saved_voices_keep_the_clip_and_a_name_is_never_a_path(tmp_path, say):
    store, clip = VoiceStore(tmp_path / "a" / "b"), wav(say(FRANCE), 16_000, "PCM_16", format="FLAC")
    names = ["../../up", "/etc/passwd", "..", "CON", "Zoë", "a\\b"]
    for name in names:
        store.add(name, clip, "What is it?")
    assert [voice.name for voice in VoiceStore(store.folder).all()] == sorted(names)
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {store.folder}
    assert len(list(store.folder.iterdir())) == len(names)
    with zipfile.ZipFile(next(store.folder.iterdir())) as archive:
        assert (archive.read("clip"), json.loads(archive.read("voice.json"))["version"]) == (clip, 1)
    for name, message in [(" zoe\u0308 ", "already"), ("", "1 to 64"), ("a\0", "printable"), ("x" * 65, "1 to 64")]:
        with pytest.raises(InputError, match=message):
            store.add(name, clip)


def test_format_1_opens_and_a_damaged_or_newer_file_harms_no_other(tmp_path, say, caplog):
    def write(name, description):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("voice.json", description)
            archive.writestr("clip", wav(say(FRANCE)))

    anna = '{"version": 1, "name": "Anna", "ref_text": "Hi.", "consent": "form 7", "created_at": 1798000000}'
    write("55579b557896d0ce1764c47fed644f9b.voice", anna)
    write("newer.voice", '{"version": 2}')
    (tmp_path / "cut.voice").write_bytes(b"PK")
    store = VoiceStore(tmp_path)
    assert store.all() == [store.load("ANNA", 16_000)[0]]
    assert store.all()[0].consent == "form 7"
    assert ("upgrade" in caplog.text, "cannot be read" in caplog.text) == (True, True)


def test_a_failed_save_leaves_nothing(tmp_path, say, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ModelError, match="No space"):
        VoiceStore(tmp_path).add("Anna", wav(say(FRANCE)))
    assert not list(tmp_path.iterdir())


def test_the_command_line_saves_a_voice_and_speaks_in_it(vox, voxcpm, voices, say, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "antiphon", *map(str, arguments), "--voices-dir", voices]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    (tmp_path / "clip.wav").write_bytes(clip := wav(say(FRANCE)))
    run("voices", "add", "Anna", tmp_path / "clip.wav", "--ref-text", FRANCE)
    assert run("voices", "list") == "Anna\n"
    flags = "--voice", "anna", "--seed", 1, "--steps", 3, "--weights", "f32"
    run("speak", "Hello.", "-o", tmp_path / "out.wav", "--model", voxcpm, *flags)
    both = vox.speak("Hello.", voice=clip, ref_audio=clip, ref_text=FRANCE, **QUICK)
    np.testing.assert_allclose(soundfile.read(tmp_path / "out.wav")[0], both.samples, atol=1e-4)
    run("voices", "delete", "Anna")
    assert not VoiceStore(voices).all()

import importlib.util

import numpy as np
import pytest
from support.people import LINES, OTHER_LINE, conversation, person
from support.sound import FRANCE, silence, wav, words

from antiphon import Audio, InputError, Word
from antiphon.audio.decode import AudioReader
from antiphon.sessions.diarization import spool, voices
from antiphon.sessions.diarization.attribution import Attribution
from antiphon.sessions.diarization.channels import Passage, passages_by_channel


def turns(transcript):
    return [(line[: line.index(":")], words(line.partition(":")[2])[-1]) for line in transcript.to_text().splitlines()]


def expected(names):
    return [(names[number % 2], words(line)[-1]) for number, line in enumerate(LINES)]


def passages(channels):
    filled = spool.Spool()
    list(filled.fill(AudioReader(np.stack(channels), sample_rate=16_000), 0.5))
    filled.close()
    return passages_by_channel(filled)


def test_overlapping_speech_is_kept_and_an_echo_is_not(engine, say):
    left, right = conversation(say, gap_s=-1.5, lines=LINES[:2])
    call = np.stack([left + 0.1 * right, 0.3 * (right + 0.1 * np.roll(left, 3000))])
    transcript = engine.transcribe(wav(call.T), speakers=True)
    assert turns(transcript) == expected("AB")[:2]
    assert abs(len(transcript.words) - len(words(" ".join(LINES[:2])))) <= 1
    first, second = ([s for s in transcript.segments if s.speaker == name] for name in "AB")
    assert second[0].start_s == pytest.approx(np.flatnonzero(right)[0] / 16_000, abs=0.3)
    assert second[0].start_s < first[-1].end_s - 0.5
    assert transcript.duration_s == pytest.approx(left.size / 16_000, abs=0.001)


def test_ordinary_stereo_is_not_split(say):
    left, right = conversation(say, lines=LINES[:2])
    both, noise = left + right, np.random.default_rng(0).normal(0, 0.02, left.size)
    assert [passage.row for passage in passages([left, right])] == [1, 2]
    assert [passage.row for passage in passages([left, 0 * left, right, left])] in ([1, 3], [4, 3])
    for other in (both, -both, 0.05 * both, np.roll(both, 400), 0 * both, noise, left + 0.6 * right):
        assert passages([both, other]) == []


@pytest.mark.slow
def test_one_channel_is_split_by_voice_and_known_speakers_get_their_names(engine, say):
    known = {"A": Audio(person(say, 1, OTHER_LINE), 16_000)}
    transcript = engine.transcribe(conversation(say).sum(axis=0), sample_rate=16_000, known_speakers=known)
    assert turns(transcript) == expected("BA")


@pytest.mark.slow
def test_one_voice_is_one_speaker_and_takes_no_stranger_s_name(engine, say):
    known = {"Bob": wav(person(say, 1, OTHER_LINE))}
    transcript = engine.transcribe(conversation(say)[0], sample_rate=16_000, known_speakers=known)
    assert {segment.speaker for segment in transcript.segments} == {"A"}


@pytest.mark.parametrize("samples", [silence(0.001), silence(5), np.stack([silence(4.096)] * 2)])
def test_silence_has_no_speakers(engine, samples):
    assert engine.transcribe(samples, sample_rate=16_000, speakers=2).segments == ()


def test_without_the_extra_only_channels_work(engine, say, monkeypatch):
    find_spec, call = (
        importlib.util.find_spec,
        conversation(say, lines=("Good morning to you.", "Thank you very much.")),
    )
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "resemblyzer" else find_spec(name))
    assert [name for name, _ in turns(engine.transcribe(call, sample_rate=16_000, speakers=True))] == ["A", "B"]
    with pytest.raises(InputError, match="speakers extra"):
        engine.transcribe(call[0], sample_rate=16_000, speakers=True)


def test_segments_come_in_order_of_time_however_the_words_arrive():
    """B cuts in during A's first sentence, and the model hears all of A first."""
    pieces = [("Hello every", 0, 1), ("body.", 0, 1), (" Please sit down.", 2, 3), (" Sorry!", 4.1, 4.4)]
    heard = [Word(*piece, 1.0) for piece in pieces]
    for batches in ([heard], [[word] for word in heard]):
        attribution = Attribution([Passage(0, 100, 1, 0), Passage(25, 50, 2, 1)], [0, 125], {})
        segments = [segment for batch in batches for segment in attribution.add(batch)] + attribution.add([], True)
        found = [(segment.speaker, segment.start_s, len(segment.words)) for segment in segments]
        assert found == [("A", 0, 1), ("B", 0.9, 1), ("A", 2, 1)]
        assert attribution.transcript("en", 5).text == "Hello everybody. Sorry! Please sit down."


def test_a_first_word_that_was_timed_too_early_stays_with_its_sentence():
    heard = [Word(*piece, 1.0) for piece in [("Yes.", 0, 0.5), (" Can", 0.7, 1), (" you?", 3.4, 3.8)]]
    for batches in ([heard], [[word] for word in heard]):
        attribution = Attribution([Passage(0, 40, 1, 0), Passage(100, 125, 2, 1)], [0, 100], {})
        segments = [segment for batch in batches for segment in attribution.add(batch)] + attribution.add([], True)
        assert [(s.speaker, s.text, s.start_s) for s in segments] == [("A", "Yes.", 0), ("B", " Can you?", 3.2)]


@pytest.mark.slow
def test_the_encoder_agrees_with_resemblyzer_s_own_steps(say):
    import librosa
    import torch

    from antiphon.sessions.diarization.encoder import embed

    samples, weights = say(FRANCE)[:24_000], voices.weights_path()
    state = torch.load(weights, "cpu")["model_state"]
    net = torch.nn.ModuleDict({"lstm": torch.nn.LSTM(40, 256, 3), "linear": torch.nn.Linear(256, 256)})
    net.load_state_dict(state, strict=False)
    mels = librosa.feature.melspectrogram(y=samples, sr=16_000, n_fft=400, hop_length=160, n_mels=40)
    theirs = net["linear"](net["lstm"](torch.from_numpy(mels.T))[0][-1]).relu().detach().numpy()
    np.testing.assert_allclose(embed(weights, samples[None])[0], theirs / np.linalg.norm(theirs), atol=1e-4)


def test_arrays_and_audio_are_read_like_files(engine, say, tmp_path):
    samples = say(FRANCE)
    Audio(samples, 16_000).save(str(tmp_path / "saved.flac"))
    stereo = (np.stack([samples, samples]) * 30_000).astype(np.int16)
    assert engine.transcribe(tmp_path / "saved.flac").text == engine.transcribe(Audio(samples, 16_000)).text == FRANCE
    for array in (stereo, stereo.T, (stereo[0] / 32_768).tolist()):
        read = AudioReader(array, sample_rate=16_000).read(16_000)
        np.testing.assert_allclose(read, stereo[0] / 32_768)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (silence(1), {}, "needs its sample_rate"),
        (silence(0), {"sample_rate": 16_000}, "no audio samples"),
        (np.zeros((2, 2, 2)), {"sample_rate": 16_000}, "shape"),
        (silence(1) * np.nan, {"sample_rate": 16_000}, "NaN"),
        (wav(silence(1)), {"sample_rate": 8000}, "has its own"),
        (wav(silence(1)), {"speakers": 99}, "from 1 to 12"),
        (wav(silence(1)), {"known_speakers": {"Ann": wav(silence(3))}}, "'Ann' has under 1 s of speech"),
        (wav(silence(1)), {"known_speakers": {"Ann": b"text"}}, "'Ann' cannot be used"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(engine, source, options, cause):
    with pytest.raises(InputError, match=cause):
        engine.transcribe(source, **options)


def test_translation_gives_english(engine, shared):
    transcript = engine.transcribe(shared / "speech/other/fleurs-de-000.ogg", translate=True)
    assert (transcript.language, bool({"the", "of", "is", "to"} & set(words(transcript.text)))) == ("de", True)

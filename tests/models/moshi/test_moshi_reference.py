"""Mimi, Moshi and PersonaPlex against the `moshi` package, on the same random float32 weights."""

import io
import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.checkpoints import TINY_MIMI, TINY_MOSHI, TINY_PERSONAPLEX, tiny_moshi
from support.driver import Driver
from support.sound import STORY, only, pieces

from antiphon import Audio, Codes, Frame, registry
from antiphon.audio.decode import read_audio
from antiphon.core.inputs import CodecOptions, DuplexOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.mimi import WEIGHTS_NAME
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.mimi.config import MimiConfig
from antiphon.models.moshi.config import MoshiConfig
from antiphon.verify import moshi_reference

GREEDY = DuplexOptions(live=False).sampled(0, seed=0)
PAD = 3
SILENCE, SINE = [948, 243, 1178, 546, 1736, 1030, 1978, 2008], [430, 1268, 381, 1611, 1095, 1495, 56, 472]


@pytest.fixture(scope="module")
def speech(say, request):
    """140 frames of a recording where there is one, else of the tests' own voice."""
    recording = request.config.rootpath.parent / "shared/speech/english/1272-135031-0024.flac"
    return (read_audio(recording, 24_000) if recording.exists() else say(f"{STORY} {STORY}", 24_000))[: 140 * 1920]


def ours(folder, options, items, role=None):
    model = registry.load(registry.locate(str(folder), role), ModelSettings(weights="f32"))
    return Driver(model).alone(options, items)


def samples_of(events):
    return np.concatenate([event.samples for event in only(Audio, events)])


@torch.no_grad()
def offline_codes(folder, config, samples, codebooks=8):
    """[frames, codebooks]"""
    mimi = moshi_reference.mimi(folder / WEIGHTS_NAME, config, codebooks)
    return mimi.encode(torch.from_numpy(np.pad(samples, (0, -samples.size % 1920)))[None, None])[0].T


@torch.no_grad()
def offline_audio(folder, config, codes):
    return moshi_reference.mimi(folder / WEIGHTS_NAME, config, codes.shape[1]).decode(codes.T[None])[0, 0].numpy()


@torch.no_grad()
def reference_frames(folder, config, heard, prompt=(), text=(), inputs=None):
    """[frames, 9] as `LMGen` completes them after `prompt`: frames of 17 tokens, forced through its hooks."""
    model, step = moshi_reference.language_model(folder, config, torch.float32), 0

    def force_text(token):
        if step + 1 < len(prompt) or step < len(text):
            token[0] = prompt[step + 1][0] if prompt else text[step]

    def force_audio(tokens):
        if step + 1 < len(prompt):
            tokens[0, 0] = prompt[step + 1][1]
        if step < len(prompt):
            tokens[0, 1:] = torch.tensor(prompt[step][2:9])

    if inputs is not None:
        model.transformer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].clone()))
    generator = moshi_reference.generator(model, use_sampling=False, on_text_hook=force_text, on_audio_hook=force_audio)
    frames = []
    with generator.streaming(1):
        for codes in [*(frame[9:] for frame in prompt), *heard.tolist()]:
            out = generator.step(torch.tensor(codes)[None, :, None])
            frames += [out[0, :, 0]] if out is not None and step >= len(prompt) else []
            step += 1
    return torch.stack(frames) if frames else None


def assert_frames_match(folder, config, events, expected):
    frames = only(Frame, events)[-len(expected) :]
    assert [frame.text_token for frame in frames] == expected[:, 0].tolist()
    assert min(len(set(stream)) for stream in expected.T.tolist()) > len(expected) / 5
    # A single different audio token would move the samples by far more than this.
    np.testing.assert_allclose(
        samples_of(frames), offline_audio(folder, config.codec, expected[:, 1:]), atol=1e-4, rtol=0
    )
    assert samples_of(frames).std() > 0.02


def assert_mimi_matches(folder, config, speech, codebooks):
    codes = np.concatenate(
        [e.codes for e in ours(folder, CodecOptions(codebooks=codebooks), pieces(speech, 1920), "codec")]
    )
    expected = offline_codes(folder, config, speech, codebooks)
    assert 2 * len(codes) > config.window + 20
    assert min(len(set(codebook)) for codebook in codes.T.tolist()) > 15
    np.testing.assert_array_equal(codes, expected)
    audio = samples_of(ours(folder, CodecOptions(), [Codes(part) for part in pieces(codes, 3)], "codec"))
    np.testing.assert_allclose(audio, offline_audio(folder, config, expected), atol=1e-4, rtol=0)
    assert audio.std() > 0.02


@pytest.mark.parametrize("codebooks", [1, 8, 32])
def test_mimi_past_a_wrap_of_its_window(moshi, speech, codebooks):
    assert_mimi_matches(moshi, TINY_MIMI, speech, codebooks)


@pytest.mark.slow
def test_mimi_at_full_size(tmp_path, speech):
    mimi_layout.write_synthetic(tmp_path, MimiConfig())
    assert_mimi_matches(tmp_path, MimiConfig(), speech, 8)


def assert_moshi_matches(folder, config, speech):
    events = ours(folder, GREEDY, pieces(speech, 1000))
    assert len(only(Frame, events)) == len(speech) // 1920 > config.context + 10
    assert_frames_match(
        folder, config, events, reference_frames(folder, config, offline_codes(folder, config.codec, speech))
    )


@pytest.fixture
def no_sinks(monkeypatch):
    """The reference lets its first positions leave the window."""
    monkeypatch.setattr("antiphon.nn.cache.SINKS", 0)


def test_the_first_positions_stay_in_view_and_change_nothing_until_the_window_rolls(moshi, speech, request):
    def tokens():
        return [frame.text_token for frame in only(Frame, ours(moshi, GREEDY, [speech[: 50 * 1920]]))]

    pinned = tokens()
    request.getfixturevalue("no_sinks")
    rolling = tokens()
    assert pinned[: TINY_MOSHI.context] == rolling[: TINY_MOSHI.context]
    assert pinned != rolling


def test_moshi_past_a_wrap_of_its_window(moshi, speech, no_sinks):
    assert_moshi_matches(moshi, TINY_MOSHI, speech)


def test_moshi_with_other_delays_and_codebooks(tmp_path, speech, no_sinks):
    config = replace(TINY_MOSHI, delays=(0, 0, 2, 2, 2, 1, 2, 2, 2), stored_depth_steps=4)
    events = ours(tiny_moshi(tmp_path, config), GREEDY, [speech])
    assert_frames_match(
        tmp_path, config, events, reference_frames(tmp_path, config, offline_codes(tmp_path, config.codec, speech, 4))
    )


@pytest.mark.long
def test_moshi_at_full_width(tmp_path, speech, no_sinks):
    config = MoshiConfig(layers=2, depth_layers=1, context=16, codec=TINY_MIMI)
    assert_moshi_matches(tiny_moshi(tmp_path, config), config, speech[: 32 * 1920])


def test_moshi_with_a_text_prompt_until_the_window_fills(moshi, speech):
    import sentencepiece

    text = sentencepiece.SentencePieceProcessor(str(moshi / TINY_MOSHI.tokenizer_name)).encode("Hé you")
    speech = speech[: TINY_MOSHI.context * 1920]
    events = ours(moshi, replace(GREEDY, prompt="Hé you"), [speech])
    expected = reference_frames(moshi, TINY_MOSHI, offline_codes(moshi, TINY_MIMI, speech), text=text)
    assert_frames_match(moshi, TINY_MOSHI, events, expected)
    assert "".join(frame.text for frame in only(Frame, events)).startswith(" Hé you")


@pytest.mark.parametrize("voice_frames", [9, 10, 11, 12])
def test_personaplex_with_its_prefill_up_to_the_wrap(tmp_path, speech, voice_frames):
    """From a recording, and from a preset saved of it the way NVIDIA's code saves one."""
    import sentencepiece

    config, folder, clip = (
        TINY_PERSONAPLEX,
        tiny_moshi(tmp_path, TINY_PERSONAPLEX),
        speech[20_000:][: voice_frames * 1920 - 700],
    )
    role = sentencepiece.SentencePieceProcessor(str(folder / config.tokenizer_name)).encode("<system> Be kind <system>")
    voice = [[PAD, *codes, *SINE] for codes in offline_codes(folder, config.codec, clip).tolist()]
    prompt = voice + [[token, *SILENCE, *SINE] for token in [PAD] * 6 + role + [PAD] * 6]
    speech, inputs = speech[: (config.context - len(prompt)) * 1920], []
    expected = reference_frames(folder, config, offline_codes(folder, config.codec, speech), prompt, inputs=inputs)
    assert len(expected) > 30

    cache = torch.zeros(1, 17, 4, dtype=torch.long)
    for number, frame in enumerate(voice):
        for stream, delay in enumerate(config.delays):
            cache[0, stream, (number + delay) % 4] = frame[stream]
    saved = io.BytesIO()
    torch.save({"embeddings": torch.stack(inputs[: len(voice) - 1]), "cache": cache}, saved)
    with tarfile.open(folder / "voices.tgz", "w:gz") as archive:
        member = tarfile.TarInfo("voices/MINE.pt")
        member.size = saved.tell()
        archive.addfile(member, io.BytesIO(saved.getvalue()))
    for choice in ({"voice_clip": clip.tobytes()}, {"voice": "MINE"}):
        events = ours(folder, replace(GREEDY, prompt=" Be kind\n", **choice), [speech])
        assert len(only(Frame, events)) == len(expected)
        assert_frames_match(folder, config, events, expected)


def test_a_checkpoint_saved_by_the_moshi_package_loads(moshi, tmp_path, speech):
    """It splits the stacked attention weights, and its config names every setting."""
    from moshi.models import loaders
    from safetensors.torch import save_file

    tiny_moshi(tmp_path)
    state = moshi_reference.language_model(moshi, TINY_MOSHI, torch.float32).state_dict()
    assert "depformer.layers.0.self_attn.in_projs.7.weight" in state
    save_file({name: tensor.clone() for name, tensor in state.items()}, tmp_path / "lm.safetensors")
    (tmp_path / "model.safetensors").unlink()
    described = loaders._lm_kwargs | TINY_MOSHI.as_json() | {"moshi_name": "lm.safetensors"}
    (tmp_path / "config.json").write_text(json.dumps(described))
    np.testing.assert_array_equal(
        *(samples_of(ours(folder, GREEDY, [speech[:30_000]])) for folder in (moshi, tmp_path))
    )


def test_the_default_sizes_are_the_moshi_packages(tmp_path):
    from moshi.models import loaders

    (tmp_path / "config.json").write_text(json.dumps(loaders._lm_kwargs))
    (tmp_path / "mimi_config.json").write_text(json.dumps(loaders._mimi_config))
    assert MoshiConfig.read(tmp_path) == MoshiConfig()

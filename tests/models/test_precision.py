"""Each precision against the reference in float32, on generated weights with the traits of trained ones."""

import contextlib
from dataclasses import replace

import pytest
import torch
from support import checkpoints
from support.sound import STORY
from support.targets import gpu_arithmetic
from support.traits import add_outliers, add_sink, editing, llama_layers, measuring, moshi_layers

from antiphon.core.inputs import End, SpeakOptions, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend, target
from antiphon.kernels.rows import Rows, Span
from antiphon.models.moshi.delays import with_initial_tokens
from antiphon.models.moshi.weights import load_net
from antiphon.models.voxcpm.config import REFERENCE_START
from antiphon.models.voxcpm.model import VoxCPM
from antiphon.models.voxtral.config import START, Half
from antiphon.models.voxtral.model import Voxtral
from antiphon.nn.cache import cache_dtype
from antiphon.nn.stack import Stack
from antiphon.verify import moshi, voxcpm_reference, voxtral_reference
from antiphon.verify.checks import snr_db

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Using the model-agnostic default")]

DIM, HEAD_DIM, LAYERS, POSITIONS = 512, 64, 4, 64
STACK = Stack(DIM, 2 * DIM, LAYERS, DIM // HEAD_DIM, 2, HEAD_DIM)
# How far the error must lie below the logits or latents. docs/internals/precision.md states these.
LEAST_DB = {
    ("cpu", "f32", None): 90,
    ("gpu", "bf16", None): 30,
    ("gpu", "bf16", "int8"): 21,
    ("cpu", "int8", None): 11,
    ("cpu", "int8", "int8"): 11,
    ("gpu", "int8", "int8"): 10,
}
LEAST_DB_WITHOUT_VNNI = 8  # for int8, whose activations are then rounded a third more coarsely


class Moshi:
    config = replace(
        checkpoints.TINY_MOSHI, dim=DIM, layers=LAYERS, heads=STACK.heads, hidden_scale=3, context=POSITIONS
    )

    def __init__(self, folder, say):
        config, self.folder = self.config, checkpoints.tiny_moshi(folder, self.config)
        with editing(folder / config.weights_name) as tensors:
            layers, audio = moshi_layers(tensors, LAYERS), [tensors[f"emb.{n}.weight"] for n in range(16)]
            add_outliers(layers, HEAD_DIM)
            add_sink(layers, HEAD_DIM, tensors["text_emb.weight"], config.text_size, audio, tensors["out_norm.alpha"])
        drawn = torch.randint(config.text_size, (POSITIONS, 17), generator=torch.Generator().manual_seed(0)).tolist()
        self.tokens = torch.tensor([with_initial_tokens(row, step, config) for step, row in enumerate(drawn)])
        self.expected = self.flat(moshi._reference_logits(folder, config, self.tokens, torch.float32))

    def flat(self, logits):
        return torch.cat([part.flatten() for part in logits])

    def run(self, weights, kv):
        return self.flat(moshi._forced_logits(self.folder, self.config, weights, cache_dtype(weights, kv), self.tokens))

    def traits(self, take):
        net = load_net(self.folder, self.config, "f32")
        net.temporal(net.embed(self.tokens), Rows([Span(0, POSITIONS, POSITIONS)]), net.new_cache(1, torch.float32))
        return take()


class VoxtralCase:
    def __init__(self, folder, say):
        tiny = checkpoints.TINY_VOXTRAL
        encoder = Half(replace(STACK, layers=2, kv_heads=STACK.heads, biased=tiny.encoder.stack.biased), 750)
        self.folder = checkpoints.tiny_voxtral(folder, replace(tiny, encoder=encoder, decoder=Half(STACK, 128)))
        with editing(folder / "model.safetensors") as tensors:
            at, adapter = "language_model.model", tensors["multi_modal_projector.linear_2.weight"].T
            layers = llama_layers(tensors, at)
            add_outliers(layers, HEAD_DIM)
            add_outliers(llama_layers(tensors, "audio_tower", ("self_attn_layer_norm", "final_layer_norm")), HEAD_DIM)
            add_sink(
                layers, HEAD_DIM, tensors[f"{at}.embed_tokens.weight"], START, [adapter], tensors[f"{at}.norm.weight"]
            )
        self.speech, reference = say(STORY)[:20_000], voxtral_reference
        features = reference.features(reference.padded(self.speech, 6))
        self.expected = reference.generate(reference.load(folder, torch.float32), reference.prompt(6), features, 6)

    def run(self, weights, kv):
        model, chosen = (
            Voxtral("", self.folder, ModelSettings(weights=weights, kv=kv)),
            self.expected.argmax(1).tolist(),
        )
        return voxtral_reference.trace(model, TranscribeOptions(live=False), [self.speech, End()], chosen.__getitem__)[
            0
        ]

    def traits(self, take):
        shared = Voxtral("", self.folder, ModelSettings(weights="f32")).shared
        take()
        tokens, audio = torch.arange(START, START + 31), shared.opening_audio
        shared.net.decode(audio, tokens, 0 * tokens + 6, Rows([Span(0, 31, 31)]), shared.decoder_cache)
        return take()


class VoxCpmCase:
    text, patches = "Please call the office before noon.", 4

    def __init__(self, folder, say):
        local = replace(STACK, dim=128, hidden=256, layers=2)
        config = replace(checkpoints.TINY_VOXCPM, base=STACK, encoder=local, solver=local, rope_factors=(1.0,) * 32)
        self.folder = checkpoints.tiny_voxcpm(folder, config, stops="never")
        with editing(folder / "model.safetensors") as tensors:
            add_outliers(llama_layers(tensors, ""), HEAD_DIM)
            table, audio = tensors["base_lm.embed_tokens.weight"], tensors["enc_to_lm_proj.weight"].T
            others, bias = [audio], tensors["enc_to_lm_proj.bias"]
            layers = llama_layers(tensors, "base_lm")
            add_sink(layers, HEAD_DIM, table, REFERENCE_START, [*others, bias], tensors["base_lm.norm.weight"])
        self.options = SpeakOptions(reference=say(STORY)[:16_000].tobytes(), seed=0)
        reference = voxcpm_reference.load(folder, torch.float32)
        self.expected = voxcpm_reference.generate(reference, self.text, self.options, self.patches)[0]

    def run(self, weights, kv):
        model = VoxCPM("", self.folder, ModelSettings(weights=weights, kv=kv))
        return voxcpm_reference.trace(model, self.text, self.options, self.patches, self.expected.__getitem__)[0]

    def traits(self, take):
        shared = VoxCPM("", self.folder, ModelSettings(weights="f32")).shared
        x = shared.net.embedding(torch.arange(REFERENCE_START, REFERENCE_START + POSITIONS))
        shared.net.base(x, Rows([Span(0, POSITIONS, POSITIONS)]), shared.cache.rings[:LAYERS])
        return take()


@pytest.fixture(scope="module", params=[Moshi, VoxtralCase, VoxCpmCase], ids=["moshi", "voxtral", "voxcpm2"])
def case(request, tmp_path_factory, say):
    return request.param(tmp_path_factory.mktemp("harsh"), say)


def test_the_generated_weights_have_the_traits_of_trained_ones(case):
    with measuring() as take:
        traits = case.traits(take)
    print(traits)
    assert all(own >= least for own, least in zip(traits, (5000, 100, 17, 0.37), strict=True)), traits


@pytest.mark.parametrize(("device", "weights", "kv"), LEAST_DB, ids=str)
def test_a_precision_stays_within_its_stated_error(case, device, weights, kv):
    with gpu_arithmetic() if device == "gpu" else contextlib.nullcontext(target.HOST) as where, target.using(where):
        db = snr_db(case.expected, case.run(weights, kv))
    print(f"{type(case).__name__} {device} {weights} {kv}: {db:.1f} dB")
    is_coarse = (device, weights) == ("cpu", "int8") and backend.sums_in_words()
    assert db >= (LEAST_DB_WITHOUT_VNNI if is_coarse else LEAST_DB[device, weights, kv])

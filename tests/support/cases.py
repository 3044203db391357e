"""For each family in the registry: a small checkpoint, inputs, and how outputs compare."""

from dataclasses import replace

import numpy as np

from antiphon import Audio, Codes, Frame, TextDelta, Transcript
from antiphon.core.events import OutputEnded
from antiphon.core.inputs import (
    Chat,
    ChatOptions,
    CodecOptions,
    DuplexOptions,
    Flush,
    Message,
    SpeakOptions,
    TranscribeOptions,
)
from antiphon.models.echo import model as echo
from antiphon.models.mimi import layout as mimi_layout
from support import checkpoints, kokoro
from support.sound import only, pieces, silence

TEXTS = [
    "The ferry leaves early, and it comes back late. Please be there.",
    "Dr. Lee paid 3.14 for it! Was that too much?",
    "My brother repairs old clocks, and his workshop is never quiet.",
]


class Case:
    has_snapshots = True
    atol = 1e-5
    batched_kind = None  # the step that serves several streams at once
    long_run_turns = 6

    def __init__(self, folder, say, steady_voice):
        self.say, self.steady_voice = say, steady_voice
        self.path = self.write(folder) or folder

    def cut(self, items, size):
        """The same input in other pieces."""
        return [part for item in items for part in (pieces(item, size) if hasattr(item, "__len__") else [item])]

    def assert_same(self, first, second):
        assert self.output(first) == self.output(second)

    def variety(self, events):
        return len(set("".join(event.text for event in only(TextDelta, events)).split()))


class Whisper(Case):
    """Whisper is not causal, so its live text is held to an error rate on real weights instead."""

    batched_kind = "decode"
    chunk_sizes = (113, 4000)
    long_run_turns = 3

    def write(self, folder):
        checkpoints.tiny_whisper(folder)

    def options(self, number):
        return TranscribeOptions(live=False, language=[None, "fr", "en"][number], temperature=0.3 * number)

    def items(self, number):
        return [np.concatenate([self.say(TEXTS[number]), silence(2.5), self.say(TEXTS[number - 1])]), Flush()]

    def output(self, events):
        transcripts = only(Transcript, events)
        assert "".join(event.text for event in only(TextDelta, events)) == "".join(t.text for t in transcripts)
        return [(word.text, word.start_s, word.end_s) for transcript in transcripts for word in transcript.words]


class Voxtral(Whisper):
    def write(self, folder):
        checkpoints.tiny_voxtral(folder)

    def options(self, number):
        silence_ms = [None, 500, None][number]
        return TranscribeOptions(live=number > 0, delay_ms=[None, 80, 2400][number], turn_silence_ms=silence_ms)

    def items(self, number):
        quiet = self.say(TEXTS[number - 1])[:50_000] / 100
        return [np.concatenate([self.say(TEXTS[number]), silence(1.2), quiet]), Flush(), quiet[::-1].copy(), Flush()]

    def variety(self, events):
        return len(set(only(TextDelta, events)))


class Llama(Case):
    batched_kind = "tokens"
    chunk_sizes = ()  # a chat comes whole
    long_run_turns = 40

    def write(self, folder):
        checkpoints.tiny_chat(folder)

    def options(self, number):
        return ChatOptions(temperature=0.5 * number, seed=number)

    def items(self, number):
        first = Message("system", "Be brief."), Message("user", TEXTS[number])
        return [Chat(first, 24), Chat((*first, Message("assistant", "Yes."), Message("user", TEXTS[number - 1])), 24)]

    def output(self, events):
        return [
            event.text if isinstance(event, TextDelta) else event.reason
            for event in only((TextDelta, OutputEnded), events)
        ]


class Piper(Case):
    has_snapshots = False
    chunk_sizes = (1, 7)
    long_run_turns = 6

    def write(self, folder):
        return self.steady_voice()

    def options(self, number):
        return SpeakOptions(speed=1 + number / 4)

    def items(self, number):
        return [TEXTS[number], Flush()]

    def output(self, events):
        return [(event.text, event.samples.tobytes()) for event in only(Audio, events)]

    def variety(self, events):
        return len(np.unique(np.concatenate([event.samples for event in only(Audio, events)]).round(2)))


class Kokoro(Piper):
    def write(self, folder):
        kokoro.tiny(folder)

    def options(self, number):
        return SpeakOptions(voice=[None, "bm_george", "af_bella(2)+af_sky"][number], speed=1 + number / 4)

    def items(self, number):
        return [f"{TEXTS[number]} {TEXTS[number - 1]}", Flush()]


class VoxCPM(Piper):
    has_snapshots = True
    batched_kind = "patch"
    long_run_turns = 6

    def write(self, folder):
        vae = replace(checkpoints.TINY_VOXCPM.vae, decoder_dim=16, decoder_rates=(8, 5), out_sample_rate=1000)
        checkpoints.tiny_voxcpm(folder, replace(checkpoints.TINY_VOXCPM, vae=vae), stops="sometimes")

    def options(self, number):
        clip = self.say(TEXTS[0])[:30_000].tobytes()
        voice = [{}, {"reference": clip, "prompt": clip[:60_000], "prompt_text": "The"}, {"instructions": "Calm"}][
            number
        ]
        return SpeakOptions(seed=number, steps=[10, 10, 3][number], guidance=1 + number, **voice)

    def items(self, number):
        return [f"{TEXTS[number]} {TEXTS[number - 1]} Yes.", Flush()]

    def output(self, events):
        audio = only(Audio, events)
        return "".join(event.text for event in audio), sum(event.samples.size for event in audio)

    def assert_same(self, first, second):
        Framed.assert_same(self, first, second)


class Framed(Case):
    """Tokens must be identical, and samples equal within float tolerance."""

    chunk_sizes = (113, 5000)
    long_run_turns = 3

    def items(self, number):
        return [self.say(TEXTS[number], 24_000)[: 60_000 + 1000 * number], Flush()]

    def assert_same(self, first, second):
        Case.assert_same(self, first, second)
        np.testing.assert_allclose(
            *(np.concatenate([e.samples for e in only(Audio, events)]) for events in (first, second)), atol=self.atol
        )

    def variety(self, events):
        return min(len(set(self.output(events))), Piper.variety(self, events))


class Mimi(Framed):
    batched_kind = "encode"

    def write(self, folder):
        mimi_layout.write_synthetic(folder, checkpoints.TINY_MIMI)

    def options(self, number):
        return CodecOptions(codebooks=[8, 32, 3][number])

    def items(self, number):
        return [
            *super().items(number),
            Codes(np.random.default_rng(number).integers(2048, size=(50, [8, 32, 1][number]))),
        ]

    def output(self, events):
        return [tuple(frame) for event in only(Codes, events) for frame in event.codes.tolist()]


class Moshi(Framed):
    batched_kind = "frame"

    def write(self, folder):
        checkpoints.tiny_moshi(folder)

    def options(self, number):
        return DuplexOptions(prompt=[None, "Hi", "Well"][number]).sampled(0.4 * number, seed=number)

    def output(self, events):
        return [(frame.text_token, frame.text) for frame in only(Frame, events)]


class PersonaPlex(Moshi):
    def write(self, folder):
        checkpoints.tiny_moshi(folder, checkpoints.TINY_PERSONAPLEX)

    def options(self, number):
        """Not live, or the first call's frames would all go before the others' prompts."""
        voice = [{}, {"voice_clip": self.say(TEXTS[0], 24_000)[:20_000].tobytes()}, {"voice": "VARM3"}][number]
        return replace(super().options(number), live=False, prompt=["Be kind", "Hi", ""][number], **voice)


class Echo(Framed):
    batched_kind = "frame"

    def write(self, folder):
        echo.write_checkpoint(folder)

    def options(self, number):
        return DuplexOptions()

    def output(self, events):
        return [(frame.index, float(frame.samples.sum())) for frame in only(Frame, events)]


CASES = {
    "whisper": Whisper,
    "voxtral": Voxtral,
    "voxcpm2": VoxCPM,
    "llama": Llama,
    "piper": Piper,
    "kokoro": Kokoro,
    "mimi": Mimi,
    "moshi": Moshi,
    "personaplex": PersonaPlex,
    "echo": Echo,
}

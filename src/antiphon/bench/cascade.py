"""From the end of a spoken question to the first audio of its answer, beside the same models run one after another."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from antiphon import registry
from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyAdded, ReplyOptions
from antiphon.audio.format import AudioFormat
from antiphon.bench import conversations, machine
from antiphon.bench.harness import Figures, Harness, Plan, in_ms, percentile
from antiphon.bench.peers import python_packages
from antiphon.bench.peers.voices import WholePiper
from antiphon.bench.recorded_calls import load_calls
from antiphon.bench.run import needing_extra
from antiphon.core.errors import ModelError
from antiphon.core.events import Audio, Samples
from antiphon.core.inputs import SpeakOptions, TranscribeOptions
from antiphon.core.model import Role
from antiphon.core.settings import ModelSettings
from antiphon.registry import Located
from antiphon.verify.corpus import SAMPLE_RATE, SENTENCES, Clip

log = logging.getLogger(__name__)

SHORT = (
    "What is two plus two?",
    "What is the capital of Spain?",
    "How many days are in a week?",
    "What colour is a ripe banana?",
    "Who wrote Romeo and Juliet?",
    "Is a tomato a fruit or a vegetable?",
    "Which planet is closest to the sun?",
    "What language do people speak in Brazil?",
    "I keep forgetting this, so remind me, how many hours are there in a day?",
    "My daughter is doing her homework, and wants to know which ocean is the largest.",
)
LONG = (
    "How do I make pancakes?",
    "Why is the sky blue?",
    "Can you explain how a fridge works?",
    "What should I pack for a week in the mountains?",
    "How can I get better at saving money?",
    "Could you tell me a bedtime story about a fox?",
    "What is the best way to learn a new language?",
    "What are some good things to do on a rainy weekend with children?",
    "I have a job interview tomorrow morning, so how should I prepare for it?",
    "My bicycle has a flat tyre and I have never fixed one, so what are the steps?",
)
_AT_LENGTH = "You are a helpful voice assistant. Answer in detail."
_SILENCE_MS = 500
_PACKET_SAMPLES = SAMPLE_RATE // 50  # 20 ms
_QUIET = 0.01  # the question ends at its last louder sample
_GIVE_UP_S = 30
_SENTENCE_END = re.compile(r"(?<!\d)[.!?]\s*$|\n")


def run(plan: Plan) -> Figures:
    """`plan.model` is the transcriber."""
    if plan.capacity:
        return conversations.run(plan, *_turns(plan))
    options, peer = plan.settings, plan.peer
    models = {
        role: plan.model if role == "asr" else registry.locate(name, role) for role, name in registry.DEFAULTS.items()
    }
    questions = [(text, DEFAULT_INSTRUCTIONS) for text in SHORT] + [(text, _AT_LENGTH) for text in LONG]
    with Harness(plan) as harness:
        for role in ("llm", "tts"):
            harness.client.load(models[role], options)
        asked = [(spoken(harness, text), instructions) for text, instructions in questions]
        _converse(harness, *asked[0])
        memory = harness.summary()["peak_rss_bytes"]
        baseline = _baseline(models, plan.threads) if peer else None
        if baseline:
            baseline(*asked[0])
        log.info("%d questions in real time", len(asked))
        harness.steps.clear()
        ours, theirs = [], []
        for question in asked:  # they take turns, so that a drift in the machine's speed falls on both
            ours.append(_converse(harness, *question))
            if baseline:
                time.sleep(0.3)  # the voice finishes the clause that it had begun
                theirs.append(baseline(*question))
        figures = harness.summary() | _medians("one_stream_", ours)
        figures |= {"model": "cascade", "questions": len(asked)}
        figures["streams"] = count = plan.streams
        figures |= _together(harness, asked, count) if count > 1 else _medians("", ours)
    lengths_s = [samples.size / SAMPLE_RATE for samples, _ in asked]
    figures |= {"question_s_min": round(min(lengths_s), 1), "question_s_max": round(max(lengths_s), 1)}
    if theirs:
        figures |= {"peer": "faster-whisper int8, transformers float32, Piper", **_medians("peer_", theirs)}
        for prefix in ("one_stream_", ""):
            delay_ms = float(figures[f"{prefix}first_audio_ms_p50"])
            figures[f"{prefix}ratio"] = round(delay_ms / float(figures["peer_first_audio_ms_p50"]), 3)
    return figures | {"peak_rss_bytes": memory}


def _turns(plan: Plan) -> tuple[list[conversations.Turn], list[str]]:
    """The callers' turns and the agent's replies: those of recorded calls, or else the questions and some sentences."""
    if plan.speech:
        calls = load_calls(plan.speech / "calls")
        turns = [conversations.Turn(call.cut(own), own.text) for call in calls for own in call.turns(0)]
        return turns, [f"{own.text}." for call in calls for own in call.turns(1)]
    with Harness(Plan(registry.locate(registry.DEFAULTS["tts"]), plan.settings, 1)) as harness:
        return [conversations.Turn(spoken(harness, text), text) for text in SHORT + LONG], list(SENTENCES)


def _together(harness: Harness, asked: list[tuple[Samples, str]], count: int) -> Figures:
    """Each caller asks every question, from a different start, and goes on at the first sound of each answer."""

    def call(number: int) -> list[dict[str, float]]:
        first = number * len(asked) // count
        return [_converse(harness, *question) for question in asked[first:] + asked[:first]]

    log.info("again, %d at a time", count)
    harness.steps.clear()
    meter, started = machine.Meter(), time.monotonic()
    with meter.running(), ThreadPoolExecutor(count) as pool:
        calls = list(pool.map(call, range(count)))
    slowest_ms = max(float(_medians("", own)["first_audio_ms_p50"]) for own in calls)
    figures = _medians("", [turn for own in calls for turn in own]) | {"slowest_caller_first_audio_ms_p50": slowest_ms}
    figures |= {f"step_ms_p{share}": in_ms([step.seconds for step in harness.steps], share) for share in (50, 99)}
    return figures | meter.rates(time.monotonic() - started)


def _medians(prefix: str, turns_ms: list[dict[str, float]]) -> Figures:
    medians: Figures = {
        f"{prefix}{key}_ms_p50": percentile([turn[key] for turn in turns_ms], 50) for key in turns_ms[0]
    }
    return medians | {f"{prefix}first_audio_ms_p95": percentile([turn["first_audio"] for turn in turns_ms], 95)}


def spoken(harness: Harness, text: str) -> Samples:
    session = harness.sessions.speak(SpeakOptions(), SAMPLE_RATE)
    session.finish([text])
    samples = np.concatenate([event.samples for event in session.events() if isinstance(event, Audio)])
    return samples[: np.flatnonzero(np.abs(samples) > _QUIET)[-1] + 1]


def _converse(harness: Harness, question: Samples, instructions: str) -> dict[str, float]:
    """Plays the question and then silence, in real time, to a new conversation with the default settings."""
    options = CascadeOptions(TranscribeOptions(turn_silence_ms=_SILENCE_MS), ReplyOptions(instructions))
    session, started = harness.sessions.converse(options, AudioFormat(SAMPLE_RATE)), time.monotonic()
    samples = np.concatenate([question, np.zeros(_GIVE_UP_S * SAMPLE_RATE, np.float32)])
    events, stopwatch = session.events(), None
    try:
        for at in range(0, samples.size, _PACKET_SAMPLES):
            due = started + (at + _PACKET_SAMPLES) / SAMPLE_RATE
            while session.wait_for_event(due - time.monotonic()):
                event = next(events)
                if isinstance(event, ReplyAdded):
                    stopwatch = event.stopwatch
                # An answer to half of the question does not count: the person talks over it.
                elif isinstance(event, Audio) and stopwatch and at >= question.size:
                    waited_s = time.monotonic() - started - question.size / SAMPLE_RATE
                    return {"first_audio": 1000 * waited_s, **stopwatch.read_ms()}
            session.send(samples[at : at + _PACKET_SAMPLES])
        raise ModelError(f"a question had no answer after {_GIVE_UP_S} s")
    finally:
        session.cancel()


def _baseline(models: dict[Role, Located], threads: int) -> Callable[[Samples, str], dict[str, float]]:
    """At its fastest: the silence costs exactly its length, and the chat model stops after its first sentence."""
    with needing_extra():
        transcribe = python_packages.faster_whisper(models["asr"], threads)
        write = _first_sentence(models["llm"], threads)
    voice = WholePiper(models["tts"].name, models["tts"].path, ModelSettings(threads=threads))

    def answer(question: Samples, instructions: str) -> dict[str, float]:
        marks = [time.monotonic()]
        heard = transcribe(Clip(question, "", [])).strip()
        marks.append(time.monotonic())
        sentence = write(instructions, heard)
        marks.append(time.monotonic())
        voice.say(voice.plan(sentence)[0][0], None, 1.0)
        stages_ms = dict(zip(("transcribe", "chat", "voice"), 1000 * np.diff([*marks, time.monotonic()]), strict=True))
        return {"first_audio": _SILENCE_MS + sum(stages_ms.values()), **stages_ms}

    return answer


def _first_sentence(model: Located, threads: int) -> Callable[[str, str], str]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(threads)
    tokenizer = AutoTokenizer.from_pretrained(model.path)
    peer = AutoModelForCausalLM.from_pretrained(model.path, dtype=torch.float32)

    def write(instructions: str, question: str) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")

        def reply_in(tokens: torch.Tensor) -> str:
            return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).lstrip()

        def has_ended(tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([bool(_SENTENCE_END.search(reply_in(tokens)))])

        return reply_in(peer.generate(**inputs, max_new_tokens=256, do_sample=False, stopping_criteria=[has_ended]))

    return write

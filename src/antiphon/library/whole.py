"""Runs a whole text or recording through a session, and gathers its events into one result."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import AudioWarning, InputError
from antiphon.core.events import Audio, Event, Notice, ReplyEnded, Transcript
from antiphon.frontend.session import Session
from antiphon.frontend.speech import SpeechSession, check_said
from antiphon.library.stream import Stream


@dataclass(frozen=True)
class Reply:
    """What `Engine.converse` returns."""

    heard: str  # empty from a duplex model, which does not transcribe
    text: str
    audio: Audio


def events_of(session: Session, data: ArrayLike | str) -> list[Event]:
    events: list[Event] = []
    with Stream(session) as stream:
        ended = stream.on_event(events.append)
        stream.push(data)
        stream.finish()
        ended.result()
    return events


def speech_of(session: SpeechSession, text: str) -> Audio:
    events = events_of(session, text)
    audio = joined(events, session.sample_rate)
    check_said(audio.samples.size > 0, _notices(events))
    _warn(_notices(events))
    return audio


def reply_in(events: list[Event], recording: str, sample_rate: int) -> Reply:
    """`events` are the cascade's, for the one turn in the recording of that name."""
    _warn(_notices(events))
    heard = "".join(event.text for event in events if isinstance(event, Transcript))
    if not heard:
        raise InputError(f"there is no speech in {recording} to answer")
    ended = next(event for event in events if isinstance(event, ReplyEnded))
    if ended.error:
        raise ended.error
    if ended.status == "filtered":
        _warn(["the chat endpoint's content filter cut the reply short"])
    return Reply(heard, ended.text, joined(events, sample_rate))


def joined(events: Iterable[Event], sample_rate: int) -> Audio:
    pieces = [event for event in events if isinstance(event, Audio)]
    samples = np.concatenate([EMPTY, *(piece.samples for piece in pieces)])
    return Audio(samples, sample_rate, "".join(piece.text for piece in pieces))


def _notices(events: list[Event]) -> list[str]:
    return [event.message for event in events if isinstance(event, Notice)]


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, AudioWarning, stacklevel=4)  # the line that called the engine

"""What `transcribe --mic` and `converse --mic` do until Ctrl-C."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future, wait

from antiphon.agent.cascade import Cascade
from antiphon.cli.console import complain
from antiphon.cli.devices import Loudspeaker, Microphone
from antiphon.core import events
from antiphon.core.errors import InputError
from antiphon.library.stream import Stream

log = logging.getLogger(__name__)


def dictate(stream: Stream, microphone: Microphone, show: Callable[[events.Event], None]) -> None:
    """The words that were under way at Ctrl-C are still shown."""
    with stream:
        ended = _listen(stream, microphone, show)
        stream.finish()
        ended.result()


def talk(stream: Stream, microphone: Microphone, loudspeaker: Loudspeaker) -> None:
    with loudspeaker.playing(), stream:
        ended = _listen(stream, microphone, _Conversation(stream, loudspeaker).take)
        stream.cancel()
        ended.result()
    print()


def _listen(stream: Stream, microphone: Microphone, take: Callable[[events.Event], None]) -> Future[None]:
    ended = stream.on_event(lambda e: complain("warning", e.message) if isinstance(e, events.Notice) else take(e))
    with microphone.recording() as packets, contextlib.suppress(KeyboardInterrupt):
        log.info("listening; Ctrl-C ends it")
        for samples in packets:
            try:
                stream.push(samples)
            except InputError:
                if wait([ended], timeout=1).done:  # the reader failed and cancelled the stream; its error is the cause
                    ended.result()
                raise
    return ended


class _Conversation:
    """Plays and prints a conversation's events."""

    def __init__(self, stream: Stream, loudspeaker: Loudspeaker) -> None:
        self._session, self._loudspeaker = stream._session, loudspeaker
        self._line_is_open = False

    def take(self, event: events.Event) -> None:
        match event:
            case events.SpeechStarted():
                self._interrupt()
            case events.Transcript(text) if text:
                self._start_line(f"You: {text}")
            case events.ReplyStarted():
                self._loudspeaker.stop()  # so that what is heard counts from here
                self._start_line("Antiphon: ")
            case events.ReplyDelta(text):
                print(text, end="", flush=True)
            case events.Audio():
                self._loudspeaker.play(event)
                if isinstance(event, events.Frame):
                    print(event.text, end="", flush=True)
            case events.ReplyEnded(error=error) if error:
                complain("error", error)

    def _start_line(self, text: str) -> None:
        print("\n" * self._line_is_open + text, end="", flush=True)
        self._line_is_open = True

    def _interrupt(self) -> None:
        """Replies are made faster than they are played, so the history has to be told what was heard."""
        heard_s, session = self._loudspeaker.stop(), self._session
        if heard_s is not None and isinstance(session, Cascade):
            session.played(heard_s)

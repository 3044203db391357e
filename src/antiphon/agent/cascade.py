"""Listens all the time, starts to answer during the end-of-turn silence, and stops when spoken over."""

from collections import deque
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from antiphon.agent.agenda import Agenda, Cue
from antiphon.agent.barge_in import BargeIn, rest_of
from antiphon.agent.history import Entry, EntryAdded, History
from antiphon.agent.language import CallLanguage
from antiphon.agent.responder import CallAdded, Reply, ReplyOptions, Responder, messages_for
from antiphon.agent.stopwatch import Arrivals, Heard
from antiphon.agent.tools import MAX_ROUNDS
from antiphon.audio.echo import EchoCanceller
from antiphon.audio.format import AudioFormat
from antiphon.core import events
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Event
from antiphon.core.inputs import End, Item, Message, Options, SpeakOptions, TranscribeOptions
from antiphon.core.model import Role
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.media import AudioInput
from antiphon.frontend.session import AudioSession, atomic


@dataclass(frozen=True)
class CascadeOptions:
    asr: TranscribeOptions
    reply: ReplyOptions = field(default_factory=ReplyOptions)
    answers: tuple[Literal["silence", "flush"], ...] = ("silence", "flush")  # turns that end so are answered unasked
    interruptible: bool = True
    awaits_results: bool = False  # the reader runs every function call, and a reply follows their results unasked

    @property
    def listening(self) -> TranscribeOptions:
        """Admission reserves no time for a conversation's text before the caller pauses."""
        return replace(self.asr, updates="spare") if self.asr.updates == "due" else self.asr


class _Turn(NamedTuple):
    entry: Entry
    ending: events.TurnEnded
    is_answered: bool


class Cascade(Responder, AudioSession):
    def __init__(self, client: EngineClient, options: CascadeOptions, audio: AudioFormat) -> None:
        self.options = options
        self._wanted: ReplyOptions | None = None  # a reply that waits for a transcript, or for the one before it
        self._turns: deque[_Turn] = deque()  # ended but not transcribed
        self._agenda = Agenda()
        self._is_in_turn = self._is_ending = False
        self.rounds = 0  # replies since the person's last word
        self._arrivals = Arrivals()
        self._unanswered: tuple[Entry, Heard] | None = None  # the last turn, until audio has followed it
        self._spoken: Reply | None = None  # the latest that was let out with a voice
        transcriber = client.model_for(options.asr)
        self._echo = EchoCanceller(transcriber.sample_rate)
        self._language = CallLanguage(client.catalogue)
        self._barge_in = BargeIn(self._echo)
        voice = self._voiced(options.reply, ()).voice or SpeakOptions()
        wanted: list[tuple[Role, Options]] = [("asr", options.listening), ("llm", options.reply.chat), ("tts", voice)]
        intake = AudioInput(audio, transcriber, echo=self._echo)
        super().__init__(client, wanted, options.reply.sample_rate or audio.sample_rate, intake)

    @property
    def _asr(self) -> Channel:
        return self.channels[0]

    @property
    def is_replying(self) -> bool:
        return self._wanted is not None or self._is_speaking

    @property
    def is_transcribed(self) -> bool:
        """Whether the history holds the text of every turn that has ended, or never will."""
        return not self._turns or self.closed is not None

    @property
    def _is_speaking(self) -> bool:
        return self._reply is not None and self._reply.held is None

    @atomic
    def configure(self, options: CascadeOptions) -> None:
        self._check(options.reply)
        if options.asr != self.options.asr:
            self._asr.push(options.listening)
        self.options = options
        for event in self._barge_in.release() if not options.asr.eagerness else ():
            self._hear(event)

    @atomic
    def respond(self, options: ReplyOptions, unless_replying: bool = False) -> bool:
        """Replies once the turns that have ended are transcribed, and after a reply that is under way."""
        if unless_replying and self.is_replying:
            return False
        self._check(options)
        if not self._turns and options.script is None:
            messages_for(options, self.history)
        self._wanted = options
        self._proceed()
        return True

    @atomic
    def interject(self, entry: Entry, notice: Event, is_answered: bool) -> None:
        """Adds a turn that nobody spoke, unless a reply is under way. The reader gets `notice` in its place."""
        if not self.is_replying:
            self.history.add(entry)
            self.emit(notice)
            if is_answered:
                self.respond(self.options.reply)

    @atomic
    def cue(self, cue: Cue) -> None:
        """It waits until nobody has the floor. The input may have finished, as long as a reply is still to come."""
        self.raise_error()
        if self.closed or self._is_ending:
            raise InputError("the conversation has ended")
        self._agenda.add(cue)
        self._proceed()

    @atomic
    def add_result(self, result: Entry, notice: Event) -> None:
        """Of a call that is awaited. The reader gets `notice`."""
        if not self.closed:
            self._agenda.answer(self.history.add(result))
            self.emit(notice)
            self._proceed()

    @atomic
    def cancel_reply(self) -> bool:
        """Whether there was one."""
        was_replying = self._cancel_reply()
        self._proceed()
        return was_replying

    @atomic
    def played(self, seconds: float, entry: Entry | None = None) -> bool:
        """The listener heard only this much of a reply, by default the last. True if it was still going, and stops."""
        entry = entry or self.history.last("assistant")
        has_stopped = self._reply is not None and self._reply.entry is entry and self._cancel_reply()
        if entry:
            entry.truncate(seconds)
        if self._spoken and self._spoken.entry is entry:
            self._echo.played.stop()
        self._proceed()
        return has_stopped

    @atomic
    def send(self, item: Item) -> None:
        super().send(item)
        if isinstance(item, np.ndarray):
            self._arrivals.add(item.size / self._asr.model.sample_rate)

    def handle(self, channel: Channel, event: Event) -> None:
        if channel is not self._asr:
            return super().handle(channel, event)
        is_being_made = self._is_speaking and self._reply is self._spoken
        for own in self._barge_in.filter(event, self._spoken if self.options.asr.eagerness else None, is_being_made):
            self._hear(own)

    def on_taken(self, queued: Event, event: Event | None) -> None:
        if isinstance(event, Audio) and self._reply and not self._reply.entry.audio_s:
            self._unanswered = None
        if isinstance(event, CallAdded) and event.entry.call and self.options.awaits_results:
            self._agenda.expect(event.entry.call)
        super().on_taken(queued, event)

    def _on_played(self, audio: Audio) -> None:
        self._echo.played.add(audio)

    def _on_reply_read(self) -> None:
        self._proceed()

    def _check(self, options: ReplyOptions) -> None:
        if options.voice:
            self._client.model_for(options.voice)

    def _voiced(self, options: ReplyOptions, messages: tuple[Message, ...]) -> ReplyOptions:
        return self._language.voiced(options, messages, self.options.asr.language)

    def _cancel_reply(self) -> bool:
        if not self.is_replying:
            return False
        if self._wanted and not self._is_speaking:
            self._begin(self._wanted)  # whoever asked for it expects to see it start and end
        self._wanted = None
        self._stop("cancelled")
        return True

    def _hear(self, event: Event) -> None:
        options, guessing = self.options, self._reply is not None and not self._is_speaking
        if isinstance(event, events.SpeechStarted | events.TurnEnded | events.TurnDropped | events.Closed):
            self._is_in_turn = isinstance(event, events.SpeechStarted)
        match event:
            case events.Draft(text) if text and "silence" in options.answers and not self.is_replying:
                messages = self.history.messages(options.reply.instructions, text)
                if not (self._reply and self._reply.messages == messages):
                    self._start(self._voiced(options.reply, messages), messages)
            case events.SpeechResumed() | events.TurnDropped() if guessing:
                self._stop("interrupted")
            case events.TurnEnded(reason=reason):
                self._turns.append(_Turn(self.history.add(Entry("user")), event, reason in options.answers))
                self.emit(EntryAdded(self._turns[-1].entry))
        if not isinstance(event, events.Draft | events.SpeechResumed | events.SpeechSustained | events.Closed):
            self.emit(event)
        match event:
            case events.SpeechStarted() if options.interruptible and options.asr.detects_turns:
                self._interrupt()
            case events.Transcript(text):
                self._language.hear(event)
                turn = self._turns.popleft()
                turn.entry.text, self.rounds = text, 0
                self._unanswered = turn.entry, self._arrivals.of_turn(turn.ending, options.asr.turn_silence_ms)
                stopped = self._barge_in.stopped_for_nothing(event) if options.interruptible else None
                answer = (self._resumed(stopped) if stopped else None) or (options.reply if text else None)
                self._wanted = self._wanted or (answer if turn.is_answered else None)
                if guessing and not self._wanted:
                    self._stop("interrupted")
        self._proceed()

    def _interrupt(self) -> None:
        self._stop("interrupted")
        reply = self._spoken if self.options.asr.eagerness else None
        if reply and (played_s := self._barge_in.played_s(reply)) < reply.entry.audio_s:
            reply.entry.keep_words_until(played_s)  # also if it was sent to its end, since it may go on from there
        self._echo.played.stop()

    def _resumed(self, reply: Reply) -> ReplyOptions | None:
        """One whose text or function calls were still to come is asked for again."""
        if reply.is_written and all(any(entry.call == call for entry in self.history) for call in reply.calls[:1]):
            rest = rest_of(reply) if reply.entry.text.strip() != reply.written.strip() else ""
            return replace(reply.options, script=rest) if rest else None
        before = History(takewhile(lambda entry: entry is not reply.entry, self.history))
        return replace(reply.options, context=reply.options.context or before)

    def _proceed(self) -> None:
        if self._turns or self._is_speaking or self.closed:
            return
        if self._wanted:
            wanted, self._wanted = self._wanted, None
            self._begin(wanted)
        elif not self._is_in_turn and (cue := self._agenda.take()):
            self._follow(cue)
        elif not self._asr.is_open and not self._agenda:
            self._is_ending = True
            self._stop("cancelled")
            for channel in self.channels:
                channel.push(End())  # not closed, so that they report their timings

    def _follow(self, cue: Cue) -> None:
        options = replace(self.options.reply, script=cue.script, label=cue.label or self.options.reply.label)
        for result in cue.results:  # a script may have followed it, and a model answers only the last message
            self.history.remove(result)
            self.history.add(result)
        if cue.message:
            self.history.add(cue.message)
            self.rounds = 0
        if cue.results and self.rounds > MAX_ROUNDS:
            return self._proceed()  # it called a function although it was told not to
        if cue.results and self.rounds == MAX_ROUNDS:
            options = replace(options, tools=replace(options.tools, choice="none"))
        self._begin(options)

    def _begin(self, options: ReplyOptions) -> None:
        """Lets a reply out. It is the one that was started early, if nothing has changed since."""
        reply = self._reply
        messages = (self.history if options.context is None else options.context).messages(options.instructions)
        options = self._voiced(options, messages)
        if not (reply and reply.options == options and reply.messages == messages):
            reply = self._start(options, messages)
        if self._unanswered and self._unanswered[0] is self.history.last("user"):
            reply.stopwatch.count_from(self._unanswered[1])
        if options.script is None and options.context is None:
            self._agenda.drop_follow_ups()
            self.rounds += 1
        self._spoken = reply if options.voice else self._spoken
        self._release(reply, options)

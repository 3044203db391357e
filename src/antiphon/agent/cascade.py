"""Listens all the time, starts to answer during the end-of-turn silence, and stops when spoken over."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from antiphon.agent.history import Entry, EntryAdded, History
from antiphon.core import events
from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.events import Audio, Event, OutputEnded, ReplyDelta, ReplyEnded, ReplyStatus
from antiphon.core.inputs import (
    Chat,
    ChatOptions,
    End,
    Flush,
    Message,
    SpeakOptions,
    TranscribeOptions,
    check_prompt,
    check_range,
)
from antiphon.runtime.client import Channel, Client, checked
from antiphon.runtime.session import Session
from antiphon.runtime.speech import AudioOutput

DEFAULT_INSTRUCTIONS = "You are a helpful voice assistant. Answer in one or two short sentences."


@dataclass(frozen=True)
class ReplyOptions:
    instructions: str = DEFAULT_INSTRUCTIONS
    chat: ChatOptions = field(default_factory=ChatOptions)
    voice: SpeakOptions | None = field(default_factory=SpeakOptions)  # None: text only
    max_tokens: int = 256

    def __post_init__(self) -> None:
        check_prompt("the instructions", self.instructions)
        check_range("the reply's token limit", self.max_tokens, 1, 4096)


@dataclass(frozen=True)
class CascadeOptions:
    ears: TranscribeOptions
    reply: ReplyOptions = field(default_factory=ReplyOptions)
    answers: tuple[Literal["silence", "flush"], ...] = ("silence", "flush")  # turns that end so are answered unasked
    interruptible: bool = True


@dataclass(frozen=True)
class ReplyAdded(events.Internal):
    """Follows each `ReplyStarted`."""

    entry: Entry
    spoken: bool


@dataclass(frozen=True)
class ReplyUsage(events.Internal):
    """Comes before the `ReplyEnded` of a reply that ran to its end."""

    tokens: OutputEnded


@dataclass(eq=False)
class _Reply:
    options: ReplyOptions
    chat: Chat
    entry: Entry = field(default_factory=lambda: Entry("assistant"))
    held: list[Event] | None = field(default_factory=list)  # output, while the person may still go on
    unread: dict[int, Event] = field(default_factory=dict)  # by id: output that waits in the session's queue
    text: str = ""
    usage: OutputEnded = field(default_factory=OutputEnded)


class Cascade(Session):
    """A reply stays open until its end has been read, so speech also stops audio that is waiting in the queue."""

    def __init__(self, client: Client, options: CascadeOptions, sample_rate: int) -> None:
        self.options = options
        self.history = History()
        self._output = AudioOutput(client.model("tts"), sample_rate)
        self._reply: _Reply | None = None
        self._wanted: ReplyOptions | None = None  # a reply that waits for a transcript, or for the one before it
        self._turns: deque[tuple[Entry, bool]] = deque()  # ended but not transcribed, and whether to answer
        self._speaking_as = options.reply.voice or SpeakOptions()
        with client.lock:
            super().__init__(client, [("asr", options.ears), ("llm", options.reply.chat), ("tts", self._speaking_as)])
            self._ears, self._mind, self._voice = self.channels

    @property
    def is_replying(self) -> bool:
        return self._wanted is not None or (self._reply is not None and self._reply.held is None)

    def configure(self, options: CascadeOptions) -> None:
        with self.lock:
            self._check(options.reply)
            if options.ears != self.options.ears:
                self._ears.push(options.ears)
            self.options = options

    def respond(self, options: ReplyOptions) -> None:
        """Replies once the turns that have ended are transcribed."""
        with self.lock:
            self._check(options)
            if not self._turns and not self.history.messages(options.instructions):
                raise InputError("there is nothing to reply to: the conversation and the instructions are empty")
            self._wanted = options
            self._proceed()

    def cancel_reply(self) -> None:
        with self.lock:
            if self._wanted and not (self._reply and self._reply.held is None):
                self._begin(self._wanted)  # whoever asked for it expects to see it start and end
            self._wanted = None
            self._stop("cancelled")

    def handle(self, channel: Channel, event: Event) -> None:
        if channel is self._ears:
            self._hear(event)
        elif self._reply and isinstance(event, events.Refused):
            self._put(self._reply, ReplyEnded("", "failed", event.error))
        elif self._reply and channel is self._mind:
            self._think(self._reply, event)
        elif self._reply:
            self._speak(self._reply, event)

    def on_taken(self, event: Event) -> None:
        reply = self._reply
        if reply is None or reply.unread.pop(id(event), None) is None:
            return
        # The history holds what was handed out, not what was generated.
        if isinstance(event, ReplyDelta):
            reply.entry.clause_starts.append((reply.entry.audio_s, len(reply.entry.text)))
            reply.entry.text += event.text
        elif isinstance(event, Audio):
            reply.entry.audio_s += event.samples.size / event.sample_rate
        elif isinstance(event, ReplyEnded):
            self._reply = None
            self._proceed()

    def end(self, error: AntiphonError | None = None) -> None:
        if error:
            self._stop("failed", error)
        super().end(error)

    def _check(self, options: ReplyOptions) -> None:
        if options.voice:
            checked(options.voice, self._voice.model)

    def _hear(self, event: Event) -> None:
        options, guessing = self.options, self._reply is not None and self._reply.held is not None
        match event:
            case events.Draft(text) if text and "silence" in options.answers and not self.is_replying:
                self._start(options.reply, self.history.messages(options.reply.instructions, text))
            case events.SpeechResumed() | events.TurnDropped() if guessing:
                self._stop("interrupted")
        if not isinstance(event, events.Draft | events.SpeechResumed | events.Closed):
            self.emit(event)
        match event:
            case events.SpeechStarted() if options.interruptible and options.ears.turn_silence_ms is not None:
                self._stop("interrupted")
            case events.TurnEnded(reason=reason):
                self._turns.append((self.history.add(Entry("user")), reason in options.answers))
                self.emit(EntryAdded(self._turns[-1][0]))
            case events.Transcript(text):
                entry, answer = self._turns.popleft()
                entry.text = text
                self._wanted = self._wanted or (options.reply if answer and text else None)
                if guessing and not self._wanted:
                    self._stop("interrupted")
        self._proceed()

    def _proceed(self) -> None:
        if self._turns or (self._reply and self._reply.held is None):
            return
        if self._wanted:
            wanted, self._wanted = self._wanted, None
            self._begin(wanted)
        elif not self._ears.is_open:
            self._stop("cancelled")
            for channel in (self._mind, self._voice):
                channel.push(End())  # not closed, so that they report their timings

    def _begin(self, options: ReplyOptions) -> None:
        """Lets a reply out. It is the one that was started early, if nothing has changed since."""
        messages = self.history.messages(options.instructions)
        if not (self._reply and self._reply.options == options and self._reply.chat.messages == messages):
            self._start(options, messages)
        assert self._reply is not None and self._reply.held is not None
        held, self._reply.held = self._reply.held, None
        self.emit(events.ReplyStarted())
        self.emit(ReplyAdded(self.history.add(self._reply.entry), spoken=options.voice is not None))
        self._put(self._reply, *held)

    def _start(self, options: ReplyOptions, messages: tuple[Message, ...]) -> None:
        self._stop("interrupted")
        self._reply = _Reply(options, Chat(messages, options.max_tokens))
        self._mind.push(options.chat)
        self._mind.push(self._reply.chat)
        if options.voice and options.voice != self._speaking_as:  # they may hold megabytes of recording
            self._speaking_as = options.voice
            self._voice.push(options.voice)

    def _stop(self, status: ReplyStatus, error: AntiphonError | None = None) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        self._mind.interrupt()
        self._voice.interrupt()
        self._output.reset()
        if reply.held is None:
            self.drop_events(lambda event: id(event) in reply.unread)
            self.emit(ReplyEnded(reply.entry.text, status, error))

    def _think(self, reply: _Reply, event: Event) -> None:
        if isinstance(event, events.TextDelta):
            self._voice.push(event.text) if reply.options.voice else self._say(reply, event.text)
        elif isinstance(event, OutputEnded):
            reply.usage = event
            self._voice.push(Flush()) if reply.options.voice else self._complete(reply)

    def _speak(self, reply: _Reply, event: Event) -> None:
        for piece in self._output.convert(event, self._speaking_as.speed):
            if isinstance(piece, Audio):
                self._say(reply, piece.text)
                self._put(reply, *([piece] if piece.samples.size else []))
            elif isinstance(piece, OutputEnded):
                self._complete(reply)
            elif isinstance(piece, events.Notice):
                self._put(reply, piece)

    def _say(self, reply: _Reply, text: str) -> None:
        if text:
            reply.text += text
            self._put(reply, ReplyDelta(text))

    def _complete(self, reply: _Reply) -> None:
        ended = ReplyEnded(reply.text, "completed" if reply.usage.reason == "stop" else "length")
        self._put(reply, ReplyUsage(reply.usage), ended)

    def _put(self, reply: _Reply, *output: Event) -> None:
        for event in output:
            if reply.held is not None:
                reply.held.append(event)
            else:
                reply.unread[id(event)] = event
                self.emit(event)

"""Makes one reply at a time: the chat model's text goes to the voice as it comes, and either can be stopped."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from antiphon.agent.history import Entry, History
from antiphon.agent.stopwatch import Stopwatch
from antiphon.agent.timeline import Timeline
from antiphon.audio.playout import Playout
from antiphon.audio.resample import Resampler
from antiphon.core import events
from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.core.events import Audio, Event, OutputEnded, ReplyDelta, ReplyEnded, ReplyStatus, ToolCall
from antiphon.core.inputs import (
    Chat,
    ChatOptions,
    Flush,
    Message,
    Options,
    SpeakOptions,
    Tools,
    check_prompt,
    check_range,
)
from antiphon.core.model import Role
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.media import Intake
from antiphon.frontend.playback import AudioOutput
from antiphon.frontend.session import Session, atomic

DEFAULT_INSTRUCTIONS = "You are a helpful voice assistant. Answer in one or two short sentences."
_WORDLESS_S = 0.1  # of silence, for a script with nothing to say: clients take no audio for a failure


@dataclass(frozen=True)
class ReplyOptions:
    instructions: str = DEFAULT_INSTRUCTIONS
    chat: ChatOptions = field(default_factory=ChatOptions)
    voice: SpeakOptions | None = field(default_factory=SpeakOptions)  # None: text only
    max_tokens: int = 256
    tools: Tools = field(default_factory=Tools)
    parallel_calls: bool = True
    sample_rate: int | None = None  # None: the session's
    context: History | None = None  # in place of the conversation
    script: str | None = None  # said as it stands, without the chat model
    label: object = field(default=None, compare=False)  # the caller's own, to know the reply by

    def __post_init__(self) -> None:
        check_prompt("the instructions", self.instructions)
        check_prompt("the text to read", self.script or "")
        check_range("the reply's token limit", self.max_tokens, 1, 4096)


@dataclass(frozen=True)
class ReplyAdded(events.Internal):
    """Follows each `ReplyStarted`."""

    entry: Entry
    options: ReplyOptions
    stopwatch: Stopwatch


@dataclass(frozen=True)
class CallAdded(events.Internal):
    """A function call of the reply. Its text and audio have all come before."""

    entry: Entry


@dataclass(frozen=True)
class ReplyUsage(events.Internal):
    """Comes before the `ReplyEnded` of a reply that ran to its end."""

    tokens: OutputEnded


@dataclass(eq=False)
class Reply:
    options: ReplyOptions
    messages: tuple[Message, ...]
    entry: Entry
    output: AudioOutput | None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    held: list[Event] | None = field(default_factory=list)  # output, while the person may still go on
    unread: dict[int, Event] = field(default_factory=dict)  # by id: output that waits in the session's queue
    written: str = ""  # by the chat model
    is_written: bool = False
    text: str = ""  # what the voice has reached of that
    has_audio: bool = False
    playout: Playout = field(default_factory=Playout)  # of what was handed out
    calls: list[ToolCall] = field(default_factory=list)
    usage: OutputEnded = field(default_factory=OutputEnded)
    error: AntiphonError | None = None


class Responder(Session):
    """A reply stays open until its end has been read, so stopping it also drops audio that waits in the queue."""

    def __init__(
        self,
        client: EngineClient,
        wanted: Sequence[tuple[Role, Options]],
        sample_rate: int,
        intake: Intake | None = None,
    ) -> None:
        self.history = History()
        self._sample_rate = sample_rate
        self._reply: Reply | None = None
        self._in_use = dict(wanted)
        voice = client.model_for(self._in_use.get("tts", SpeakOptions()))
        Resampler(voice.sample_rate, sample_rate)  # refuses a rate now, and not in the first reply
        super().__init__(client, wanted, intake)

    @cached_property
    def _stages(self) -> dict[Role, Channel]:
        return {channel.model.role: channel for channel in self.channels}

    def handle(self, channel: Channel, event: Event) -> None:
        if self._reply and channel.model.role == "llm":
            self._think(self._reply, event)
        elif self._reply:
            self._speak(self._reply, event)

    def on_taken(self, queued: Event, event: Event | None) -> None:
        reply = self._reply
        if reply is None or reply.unread.pop(id(queued), None) is None:
            return
        # The history holds what was handed out, not what was generated.
        if isinstance(event, ReplyDelta):
            reply.entry.text += event.text
        elif isinstance(event, Audio):
            duration_s = event.samples.size / event.sample_rate
            reply.entry.audio_s += duration_s
            reply.playout.add(duration_s, time.monotonic())
            self._on_played(event)
        elif isinstance(event, CallAdded):
            self.history.add(event.entry)
        elif isinstance(event, ReplyEnded):
            if reply.entry.timeline and reply.entry.timeline.is_whole and reply.has_audio:
                reply.entry.timeline.end_at(reply.entry.audio_s)
            self._reply = None
            self._on_reply_read()

    def end(self, error: AntiphonError | None = None) -> None:
        if error:
            self._stop("failed", error)
        super().end(error)

    def _on_played(self, audio: Audio) -> None:
        raise NotImplementedError

    def _on_reply_read(self) -> None:
        raise NotImplementedError

    def _voiced(self, options: ReplyOptions, messages: tuple[Message, ...]) -> ReplyOptions:
        raise NotImplementedError

    def _start(self, options: ReplyOptions, messages: tuple[Message, ...]) -> Reply:
        """Its output is held until `_release`."""
        self._stop("interrupted")
        self._reply = reply = Reply(options, messages, Entry("assistant"), None)
        if options.voice:
            if options.voice != self._in_use["tts"]:  # they may hold megabytes of recording
                self._use(reply, "tts", options.voice)
            speed = cast(SpeakOptions, self._in_use["tts"]).speed
            reply.output = AudioOutput(self._stages["tts"].model, options.sample_rate or self._sample_rate, speed)
            reply.entry.timeline = Timeline(speed)
        if options.script is not None:
            self._think(reply, events.TextDelta(options.script))
            self._think(reply, OutputEnded())
        else:
            self._use(reply, "llm", options.chat)
            self._stages["llm"].push(Chat(messages, options.max_tokens, options.tools))
        return reply

    def _use(self, reply: Reply, role: Role, options: Options) -> None:
        """They may mean another model. If that is full, the call goes on with the one that it has."""
        try:
            self._stages[role].push(options)
            self._in_use[role] = options
        except BusyError as error:
            self._put(reply, events.Notice(f"this reply is made by {self._stages[role].model.name}, since {error}"))

    def _release(self, reply: Reply, options: ReplyOptions) -> None:
        held, reply.held = reply.held or [], None
        self.emit(events.ReplyStarted())
        self.emit(ReplyAdded(self.history.add(reply.entry), options, reply.stopwatch))
        self._put(reply, *held)

    def _stop(self, status: ReplyStatus, error: AntiphonError | None = None) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        self._silence()
        if reply.held is None:
            self.drop_events(lambda event: id(event) in reply.unread)
            self.emit(ReplyEnded(reply.entry.text, status, error))
            # Someone who is spoken over stops playing. After a cancel they may play on.
            unplayed_s = reply.playout.ahead_s(time.monotonic()) if status == "interrupted" else 0
            reply.entry.keep_words_until(reply.entry.audio_s - unplayed_s)

    def _silence(self) -> None:
        for role, channel in self._stages.items():
            if role != "asr":
                channel.interrupt()

    def _think(self, reply: Reply, event: Event) -> None:
        if isinstance(event, events.TextDelta):
            reply.written += event.text
            reply.stopwatch.wrote(len(event.text))
            self._stages["tts"].push(event.text) if reply.output else self._say(reply, event.text)
        elif isinstance(event, ToolCall):
            reply.calls.append(event)
        elif isinstance(event, OutputEnded | events.Refused):  # what was written before a failure is still said
            if isinstance(event, OutputEnded):
                reply.usage, reply.is_written = event, True
            else:
                reply.error = event.error
            reply.stopwatch.wrote(1)
            self._stages["tts"].push(Flush()) if reply.output else self._complete(reply)

    def _speak(self, reply: Reply, event: Event) -> None:
        if not (reply.output and reply.entry.timeline):
            return
        if isinstance(event, Audio):
            reply.entry.timeline.add(event.text, reply.output.duration_s(event), event.samples)
            self._say(reply, event.text)
            if event.samples.size:
                self._play(reply, *reply.output.pieces(event))
        elif isinstance(event, OutputEnded):
            reply.entry.timeline.is_whole = True
            if reply.has_audio:
                self._put(reply, reply.output.tail())
            elif reply.options.script is not None:
                rate = reply.output.sample_rate
                self._play(reply, Audio(np.zeros(round(_WORDLESS_S * rate), np.float32), rate))
            self._complete(reply)
        elif isinstance(event, events.Refused):
            self._silence()
            reply.error = event.error
            self._complete(reply)
        elif isinstance(event, events.Notice):
            self._put(reply, event)

    def _say(self, reply: Reply, text: str) -> None:
        if text:
            reply.text += text
            self._put(reply, ReplyDelta(text))

    def _play(self, reply: Reply, *audio: Audio) -> None:
        if not reply.has_audio:  # the voice knows that a clause has ended from the character after it
            reply.stopwatch.voiced(len(reply.text.rstrip()) + 1)
        reply.has_audio = True
        self._put(reply, *audio)

    def _complete(self, reply: Reply) -> None:
        if reply.error:
            return self._put(reply, ReplyEnded(reply.text, "failed", reply.error))
        calls = reply.calls if reply.options.parallel_calls else reply.calls[:1]
        ended = ReplyEnded(reply.text, "completed" if reply.usage.reason == "stop" else reply.usage.reason)
        self._put(reply, *(CallAdded(Entry("assistant", call=call)) for call in calls), ReplyUsage(reply.usage), ended)

    def _put(self, reply: Reply, *output: Event) -> None:
        for event in output:
            if reply.held is not None:
                reply.held.append(event)
            else:
                reply.unread[id(event)] = event
                self.emit(event)


class OutOfBandReply(Responder):
    """One reply beside a conversation, on slots of its own. It leaves no trace in the history."""

    def __init__(self, conversation: Responder, options: ReplyOptions) -> None:
        self._conversation = conversation
        messages = messages_for(options, conversation.history)
        options = conversation._voiced(options, messages)
        wanted: list[tuple[Role, Options]] = [("llm", options.chat)] if options.script is None else []
        wanted += [("tts", options.voice)] if options.voice else []
        super().__init__(conversation._client, wanted or [("llm", options.chat)], conversation._sample_rate)
        self._begin(options, messages)

    @atomic
    def _begin(self, options: ReplyOptions, messages: tuple[Message, ...]) -> None:
        self._release(self._start(options, messages), options)

    @atomic
    def cancel_reply(self) -> None:
        self._stop("cancelled")
        self.end()

    def on_room(self) -> None:
        super().on_room()
        self._conversation.on_room()  # one reader waits for both

    def _on_played(self, audio: Audio) -> None:
        self._conversation._on_played(audio)

    def _on_reply_read(self) -> None:
        self.end()


def messages_for(options: ReplyOptions, history: History) -> tuple[Message, ...]:
    messages = (history if options.context is None else options.context).messages(options.instructions)
    if not messages:
        raise InputError("there is nothing to reply to: the conversation and the instructions are empty")
    return messages

"""A Realtime session whose audio comes from a line."""

from collections.abc import Sequence

from antiphon.agent.agenda import Cue
from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.history import Entry
from antiphon.audio.format import AudioFormat
from antiphon.core.events import Audio
from antiphon.server.calls.batch import Batch
from antiphon.server.protocol import Json
from antiphon.server.protocols.openai.realtime.handler import RealtimeHandler
from antiphon.server.protocols.openai.realtime.settings import Label, Settings, Tool
from antiphon.sessions import Sessions

SCRIPTED = {"source": "agent_file"}  # the metadata of a greeting or an apology


class CascadeHandler(RealtimeHandler):
    def __init__(
        self,
        sessions: Sessions,
        settings: Settings,
        options: CascadeOptions,
        max_items: int,
        heard_as: AudioFormat,
        served: Sequence[Tool],
    ) -> None:
        """The `served` tools stay, whatever tools a client sets."""
        self._format, self._served = heard_as, served
        super().__init__(sessions, settings, options, max_items)

    @property
    def settings(self) -> Settings:
        return self._translator.settings

    @property
    def is_interruptible(self) -> bool:
        vad = self.settings.audio.input.turn_detection
        return bool(vad and vad.interrupt_response)

    async def hear(self, audio: Audio) -> None:
        self._prompt_if_idle()
        await self._batch.push(audio)
        self._format = self._session.intake.format

    def entry(self, item_id: str) -> Entry | None:
        return self._items.entry(item_id)

    def reply(self) -> None:
        """Once nobody has the floor, unless a reply that knew as much has begun by then."""
        self._cascade.cue(Cue())

    def say(self, text: str) -> None:
        if text.strip():
            self._cascade.cue(Cue(text, label=Label(self.settings.audio.output.format.audio, SCRIPTED)))

    def stop_reply(self) -> None:
        self._cascade.cancel_reply()

    def cut(self, item_id: str, heard_s: float) -> Json | None:
        """None for a response out of band, and for an item that was deleted."""
        if (entry := self.entry(item_id)) is None:
            return None
        end_ms = round(1000 * min(heard_s, entry.audio_s))
        return self._edit("truncate", {"item_id": item_id, "audio_end_ms": end_ms})

    def _open(self, settings: Settings, options: CascadeOptions) -> None:
        super()._open(settings, options)
        self._batch = Batch(self._session)

    def _heard_as(self, settings: Settings) -> AudioFormat:
        return self._format

    def _updated(self, update: Json) -> Settings:
        return with_tools(super()._updated(update), self._served).played_as(self.settings.audio.output.format)


def with_tools(settings: Settings, served: Sequence[Tool]) -> Settings:
    others = [tool for tool in settings.tools if all(tool.name != own.name for own in served)]
    return settings.model_copy(update={"tools": [*served, *others]})

"""Opens calls with the server's agent, and finds them again by their ids."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import httpx

from antiphon.agent.cascade import CascadeOptions
from antiphon.audio import g711
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import InputError
from antiphon.core.inputs import SpeakOptions, TranscribeOptions
from antiphon.core.request_id import adopt
from antiphon.frontend.catalogue import checked
from antiphon.server.calls.agent_file import Agent, read_agent
from antiphon.server.calls.call import Call
from antiphon.server.calls.cascade import CascadeHandler, with_tools
from antiphon.server.calls.duplex import DuplexHandler, options_for
from antiphon.server.calls.line import Line
from antiphon.server.calls.record import check_folder
from antiphon.server.errors import RequestError
from antiphon.server.names import check_model
from antiphon.server.protocol import Json
from antiphon.server.protocols.openai.realtime.settings import Format, Settings, Tool
from antiphon.server.settings import ServerSettings
from antiphon.sessions import CASCADE, Sessions

_PREFIX = "rtc_"
_DUPLEX_SETTINGS = {"model", "instructions", "voice"}


class Directory:
    def __init__(self, settings: ServerSettings, replica: str = "") -> None:
        self._path, self._replica, self._limits = settings.agent, replica, settings.limits()
        self._agent = read_agent(settings.agent) if settings.agent else None
        self._folder = Path(settings.record) if settings.record else None
        if self._folder:
            check_folder(self._folder)
        has_tools = self._agent and self._agent.tools
        self._http = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None)) if has_tools else None
        self._options = CascadeOptions(TranscribeOptions())  # that the agent's file comes to
        self._calls: dict[str, Call] = {}

    def __iter__(self) -> Iterator[Call]:
        return iter(list(self._calls.values()))

    def find(self, call_id: str) -> Call:
        if call_id not in self._calls:
            raise RequestError(f"there is no call {call_id!r}; it may have ended", "call_id_not_found", "call_id", 404)
        return self._calls[call_id]

    async def check(self, sessions: Sessions) -> None:
        """Whatever in the agent's file only the loaded models can judge."""
        if self._agent is None:
            return
        try:
            settings = self._agent.applied_to(Settings(type="realtime", tools=self._agent.functions))
            if not _is_duplex(sessions, settings):
                self._options = await settings.checked(sessions)
                return
            model = sessions.model("duplex")
            checked(options_for(sessions, settings), model)
            taken = _DUPLEX_SETTINGS - (set() if model.has_role_prompt else {"instructions"})
            if unused := self._agent.model_fields_set - taken:
                raise InputError(f'{model.name} takes no {min(unused)}; model = "gpt-realtime" chooses the cascade')
        except InputError as error:
            raise InputError(f"in --agent {self._path}, {error}") from None

    def has_room(self, sessions: Sessions) -> bool:
        """For a telephone call."""
        is_duplex = _is_duplex(sessions, Settings(type="realtime", model=self._agent.model if self._agent else None))
        asr, reply = self._options.asr, self._options.reply
        stages = asr, reply.chat, replace(reply.voice or SpeakOptions(), language=asr.language)
        models = [sessions.model("duplex")] if is_duplex else [sessions.client.model_for(own) for own in stages]
        return sessions.client.admission.room(models) > 0

    async def open(self, sessions: Sessions, line: Line, start: Settings | None = None, *updates: Json) -> Call:
        """The agent's file goes on top of `start`, and a client's `updates` on top of that."""
        adopt(call_id := _PREFIX + f"{self._replica}.{secrets.token_hex(12)}".lstrip("."))
        agent = self._agent or (Agent() if line.is_telephone else None)
        settings = start or Settings(type="realtime")
        settings = agent.applied_to(settings) if agent else settings
        for update in updates:
            settings = settings.updated(update)
        settings = settings.played_as(Format(type="audio/pcmu") if line.played_rate == g711.SAMPLE_RATE else Format())
        agent = agent if settings.type == "realtime" else None
        handler = await self._handler(sessions, settings, line, agent.functions if agent else ())
        self._calls[call_id] = call = Call(call_id, line, handler, self._limits, lambda: self._calls.pop(call_id))
        if agent:
            call.act_as(agent, self._http)
        if self._folder:
            call.record_in(self._folder)
        return call

    async def _handler(
        self, sessions: Sessions, settings: Settings, line: Line, served: Sequence[Tool]
    ) -> CascadeHandler | DuplexHandler:
        heard_as = AudioFormat(line.heard_rate, transport_cores=line.cores)
        if _is_duplex(sessions, settings):
            return DuplexHandler(sessions, settings, heard_as)
        settings = with_tools(settings, served)
        options = await settings.checked(sessions)
        return CascadeHandler(sessions, settings, options, self._limits.history_items, heard_as, served)


def replica_of(call_id: str) -> str:
    return call_id.removeprefix(_PREFIX).rpartition(".")[0]


def _is_duplex(sessions: Sessions, settings: Settings) -> bool:
    """One of OpenAI's names means the cascade, as on the socket, unless there is none."""
    if settings.type != "realtime" or not sessions.client.has("duplex"):
        return False
    if named := check_model(settings.model, sessions):
        return named.role == "duplex"
    return not settings.model or not sessions.client.has(*CASCADE)

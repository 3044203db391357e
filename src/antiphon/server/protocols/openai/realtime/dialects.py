"""WebSocket /v1/realtime: OpenAI's protocol, until the first event shows the client to be one of vLLM's."""

import time
from collections.abc import AsyncIterator

from antiphon.server.protocol import Caller, Json
from antiphon.server.protocols.openai.realtime.handler import RealtimeHandler
from antiphon.server.protocols.openai.realtime.settings import Settings
from antiphon.server.protocols.vllm.transcription import TranscriptionHandler, is_opening
from antiphon.sessions import Sessions


class EitherDialect:
    def __init__(self, sessions: Sessions, openai: RealtimeHandler) -> None:
        self._sessions, self._openai, self._is_first = sessions, openai, True
        self._vllm: TranscriptionHandler | None = None

    async def handle(self, event: Json) -> list[Json]:
        is_first, self._is_first = self._is_first, False
        if is_first and is_opening(event):
            self._openai.close()  # nothing is awaited before the next line, so nobody else takes the slot
            self._vllm = TranscriptionHandler(self._sessions)
        return await (self._vllm or self._openai).handle(event)

    async def output(self) -> AsyncIterator[Json]:
        async for message in self._openai.output():
            if message["type"] == "session.created":
                message |= {"id": message["session"]["id"], "created": int(time.time())}
            yield message
        if self._vllm:
            async for message in self._vllm.output():
                yield message

    def close(self) -> None:
        (self._vllm or self._openai).close()


async def start(caller: Caller) -> EitherDialect:
    sessions, query = caller.sessions(), caller.query
    settings = Settings.default(sessions, query.get("intent"), query.get("model")).updated(caller.granted)
    options = await settings.checked(sessions)
    return EitherDialect(sessions, RealtimeHandler(sessions, settings, options, caller.limits.history_items))

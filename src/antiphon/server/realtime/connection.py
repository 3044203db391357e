"""The socket of a Realtime session."""

import asyncio
import contextlib
import json

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from pydantic_core import from_json

from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.server.errors import RequestError, describe, from_validation
from antiphon.server.realtime.call import Call
from antiphon.server.realtime.items import Json, new_id
from antiphon.server.realtime.settings import Settings
from antiphon.server.service import client_of

router = APIRouter()

_CLOSE_REFUSED, _CLOSE_FAILED, _CLOSE_BUSY = 1008, 1011, 1013


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            await _converse(socket)
        except AntiphonError as error:
            await _send(socket, _error(error))
            refused = _CLOSE_REFUSED if isinstance(error, InputError) else _CLOSE_FAILED
            await socket.close(_CLOSE_BUSY if isinstance(error, BusyError) else refused)


async def _converse(socket: WebSocket) -> None:
    client, query = client_of(socket), socket.query_params
    transcribes = query.get("intent") == "transcription" or not {"llm", "tts"} <= client.models.keys()
    call = Call(client, Settings(type="transcription" if transcribes else "realtime", model=query.get("model")))
    tasks: list[asyncio.Task[None]] = []
    try:
        await _send(socket, call.describe("session.created"))
        tasks = [asyncio.create_task(_read(socket, call)), asyncio.create_task(_write(socket, call))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        call.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _read(socket: WebSocket, call: Call) -> None:
    while (frame := await socket.receive())["type"] != "websocket.disconnect":
        event: Json = {}
        try:
            event = _parsed(frame.get("text") or frame.get("bytes") or "")
            answers = await call.handle(event)
        except ValidationError as error:
            answers = [_error(from_validation(error), event)]
        except (InputError, BusyError) as error:
            answers = [_error(error, event)]
        for answer in answers:
            await _send(socket, answer)


async def _write(socket: WebSocket, call: Call) -> None:
    async for message in call.output():
        await _send(socket, message)


def _parsed(frame: str | bytes) -> Json:
    try:
        event = from_json(frame, allow_inf_nan=False, cache_strings=False)  # unlike `json`, it bounds the nesting
    except ValueError as error:
        raise RequestError(f"the event is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(event, dict):
        raise RequestError("an event must be a JSON object", "invalid_json")
    return event


def _error(error: AntiphonError, cause: Json | None = None) -> Json:
    event_id = (cause or {}).get("event_id")
    return {"type": "error", "error": {**describe(error), "event_id": event_id if isinstance(event_id, str) else None}}


async def _send(socket: WebSocket, message: Json) -> None:
    try:
        await socket.send_text(json.dumps({"event_id": new_id("event"), **message}))
    except RuntimeError:  # the other task found the socket closed first
        raise WebSocketDisconnect from None

"""Picks the dialect and the session type from the URL."""

from fastapi import APIRouter, WebSocket

from antiphon.server import omni, sockets
from antiphon.server.realtime.call import Call
from antiphon.server.realtime.settings import Settings
from antiphon.server.service import client_of

router = APIRouter()


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    query = socket.query_params
    if query.get("duplex") in ("1", "true"):
        return await omni.duplex(socket)

    def start() -> Call:
        client = client_of(socket)
        transcribes = query.get("intent") == "transcription" or not {"llm", "tts"} <= client.models.keys()
        return Call(client, Settings(type="transcription" if transcribes else "realtime", model=query.get("model")))

    await sockets.serve(socket, start)

"""A telephone agent for Asterisk's AudioSocket: python examples/telephone.py PORT CHAT_URL CHAT_MODEL"""

import asyncio
import contextlib
import os
import sys
import time

import antiphon

PROMPT, GREETING = "You answer a bicycle shop's telephone. Be brief.", "Hello, this is the bicycle shop."


def find_repair(ticket: int) -> str:
    """Says whether the repair with this ticket number is ready."""
    return {12: "Ready since Monday.", 13: "Waiting for a part."}.get(ticket, "There is no such ticket.")


async def play(call: antiphon.Conversation, writer: asyncio.StreamWriter) -> None:
    due = 0.0
    async for event in call:  # speech drops the audio that is still unread, so read it no faster than it plays
        if isinstance(event, antiphon.Audio):
            pcm = (event.samples.clip(-1, 1) * 32767).astype("<i2").tobytes()
            for frame in (pcm[at : at + 320] for at in range(0, len(pcm), 320)):
                writer.write(b"\x10" + len(frame).to_bytes(2) + frame)
                due = max(due, time.monotonic() - 0.04) + len(frame) / 16_000
                await asyncio.sleep(due - time.monotonic())


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError, antiphon.BusyError):
        call = engine.open_conversation(sample_rate=8000, prompt=PROMPT, greeting=GREETING, tools=[find_repair])
        async with call:
            playing = asyncio.create_task(play(call, writer))
            while (header := await reader.readexactly(3))[0] and not playing.done():  # a type of 0 hangs up
                payload = await reader.readexactly(int.from_bytes(header[1:]))
                await call.apush(payload if header[0] == 0x10 else b"")


async def serve() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", int(sys.argv[1]))
    print("Listening on port", server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


with antiphon.Engine(llm=sys.argv[2], llm_model=sys.argv[3], llm_api_key=os.getenv("CHAT_API_KEY")).load() as engine:
    asyncio.run(serve())

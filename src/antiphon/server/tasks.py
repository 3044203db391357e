"""Runs the loops of one call together."""

import asyncio
from collections.abc import Awaitable


async def first_of(*loops: Awaitable[object]) -> None:
    """Ends as the first of them does, once the others have been cancelled."""
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in filter(done.__contains__, tasks):
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

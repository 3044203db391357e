"""What holds for every tool that Antiphon runs itself, whether it is an HTTP endpoint or a Python function."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from antiphon.core.errors import AntiphonError
from antiphon.core.inputs import MAX_PROMPT_CHARS

MAX_ROUNDS = 8  # of tool calls with no word from the person

Runner = Callable[[dict[str, Any]], Awaitable[str]]


class ToolError(AntiphonError):
    """The chat model is told its message."""

    @property
    def result(self) -> str:
        return json.dumps({"error": str(self)})


async def run_tool(runner: Runner | None, arguments: str, rounds: int, timeout_s: float | None) -> str:
    """`arguments` are as the chat model wrote them. There is no `runner` if it made the name up."""
    if runner is None:
        raise ToolError("there is no such tool")
    if rounds > MAX_ROUNDS:
        raise ToolError(f"tools were called more than {MAX_ROUNDS} times in a row")
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ToolError("the arguments are not a JSON object")
    try:
        async with asyncio.timeout(timeout_s):
            result = await runner(parsed)
    except TimeoutError:
        raise ToolError(f"the tool did not answer in {timeout_s:g} s") from None
    check_result(result)
    return result.encode(errors="replace").decode() or "Done."  # chat templates refuse an empty result


def check_result(result: str) -> None:
    if len(result) > MAX_PROMPT_CHARS:
        raise ToolError(f"the tool's answer is longer than the limit of {MAX_PROMPT_CHARS} characters")

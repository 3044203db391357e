"""Calls the HTTP endpoint behind one of the agent's tools."""

import asyncio
import json
from urllib.parse import quote

import httpx

from antiphon.core.errors import AntiphonError
from antiphon.core.inputs import MAX_PROMPT_CHARS
from antiphon.server.calls.agent_file import HttpTool
from antiphon.server.protocol import Json


class ToolError(AntiphonError):
    """Its message names no address and quotes no answer, since the chat model and the log both get it."""


async def run_tool(http: httpx.AsyncClient, tool: HttpTool, arguments: str, call: Json) -> str:
    """`call` is as the list of calls describes it."""
    try:
        body = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise ToolError("the arguments are not a JSON object")
    about = {"Antiphon-Call-Id": call["id"], "Antiphon-From": call["from"], "Antiphon-To": call["to"]}
    headers = httpx.Headers({name: quote(value, "+:@;=", errors="replace") for name, value in about.items() if value})
    headers.update({"Content-Type": "application/json", **tool.headers})
    try:
        async with (
            asyncio.timeout(tool.timeout_s),
            http.stream("POST", tool.url, content=json.dumps(body), headers=headers) as response,
        ):
            if not response.is_success:
                raise ToolError(f"the tool answered with status {response.status_code}")
            result = ""
            async for text in response.aiter_text():
                if len(result := result + text) > MAX_PROMPT_CHARS:
                    raise ToolError(f"the tool's answer is longer than the limit of {MAX_PROMPT_CHARS} characters")
            return result or "Done."  # chat templates refuse an empty result
    except TimeoutError:
        raise ToolError(f"the tool did not answer in {tool.timeout_s:g} s") from None
    except httpx.HTTPError as error:
        raise ToolError(f"the tool could not be reached ({type(error).__name__})") from None

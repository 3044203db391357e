"""Calls the HTTP endpoint behind one of the agent's tools."""

import json
from urllib.parse import quote

import httpx

from antiphon.agent.tools import ToolError, check_result
from antiphon.core.request_id import HEADER, request_id
from antiphon.server.calls.agent_file import HttpTool
from antiphon.server.protocol import Json


async def post(http: httpx.AsyncClient, tool: HttpTool, call: Json, arguments: Json) -> str:
    """`call` is as the list of calls describes it.

    An error names no address and quotes no answer, since the chat model and the log both get it.
    """
    about = {"Antiphon-Call-Id": call["id"], "Antiphon-From": call["from"], "Antiphon-To": call["to"]}
    headers = httpx.Headers({name: quote(value, "+:@;=", errors="replace") for name, value in about.items() if value})
    headers.update({"Content-Type": "application/json", HEADER: request_id.get() or call["id"]})
    headers.update(tool.headers)
    try:
        async with http.stream("POST", tool.url, content=json.dumps(arguments), headers=headers) as response:
            if not response.is_success:
                raise ToolError(f"the tool answered with status {response.status_code}")
            result = ""
            async for text in response.aiter_text():
                check_result(result := result + text)
            return result
    except httpx.HTTPError as error:
        raise ToolError(f"the tool could not be reached ({type(error).__name__})") from None

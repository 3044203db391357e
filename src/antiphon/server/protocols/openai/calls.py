"""/v1/realtime/calls and the sideband socket: lists, watches, steers and ends the calls that are open."""

from fastapi import Request, Response

from antiphon.server.protocol import Caller, Handler, Json, caller_of


async def list_calls(request: Request) -> Json:
    return {"object": "list", "data": [call.describe() for call in caller_of(request).service.calls]}


async def hang_up(request: Request, call_id: str) -> Response:
    caller_of(request).service.calls.find(call_id).end("hung_up_by_request")
    return Response()


async def join(caller: Caller) -> Handler:
    """Also during a drain, since the call is open already."""
    if caller.refusal:
        raise caller.refusal
    return caller.service.calls.find(caller.query["call_id"]).subscribe()

"""An OpenAI-compatible chat endpoint on loopback that answers from a script."""

import json
import re
import select
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

KEY = "endpoint-key"
WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
TALE = (
    "Once upon a time there was a little dragon who lived under a very old bridge. "
    "Every morning she flew over the hills and looked down at the farms in the valley. "
    "One day she met a shepherd who had lost all of his sheep in the fog. "
)
HANG = object()  # in a script: keep the line alive until the caller hangs up


class Whole(NamedTuple):
    """An answer that is not a stream."""

    status: int
    body: object
    headers: tuple = ()


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def text_chunks(text):
    return [chunk(content=text[at : at + 5]) for at in range(0, len(text), 5)]


def call_chunks(index, name, arguments):
    first = {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
    pieces = [{"index": index, "function": {"arguments": piece}} for piece in (arguments[:4], arguments[4:])]
    return [chunk(tool_calls=[piece]) for piece in (first, *pieces)]


def says(text):
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}
    return [chunk(role="assistant", content=""), *text_chunks(text), chunk("stop"), usage, b"data: [DONE]\n\n"]


def assistant(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return says(f"The weather is {'sunny' if 'sunny' in last['content'] else 'unknown'} today.")
    if "weather" in last["content"] and request.get("tools"):
        return [*call_chunks(0, "get_weather", '{"city": "Paris"}'), chunk("tool_calls")]
    if "story" in last["content"]:
        return [*text_chunks(TALE), HANG]
    return says("The capital of France is Paris." if "France" in last["content"] else "I am listening.")


def strict(script):
    """Refuses what the chat templates of Gemma, Mistral or Qwen would."""

    def checked(request):
        fault = order_fault(request["messages"])
        return Whole(400, {"error": {"message": fault}}) if fault else script(request)

    return checked


def order_fault(messages):
    letters = "".join("c" if message.get("tool_calls") else message["role"][0] for message in messages)
    if not re.fullmatch("s?u(ct+)*(au(ct+)*)*", letters):
        return f"roles must alternate: {letters}"
    if not all(message["content"] or message.get("tool_calls") for message in messages if message["role"] != "tool"):
        return "a message is empty"
    made = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    answered = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    return None if made == answered and len(set(made)) == len(made) else f"calls {made} have the results {answered}"


class ScriptedEndpoint(ThreadingHTTPServer):
    """The request that warms it up has a script and a record of its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()

    def reset(self):
        self.script, self.requests, self.hung_up = assistant, [], []
        self.warm_up_script, self.warm_ups, self.ports, self.ids = assistant, [], [], []

    def handle_error(self, *_):
        """A client may reset an idle connection."""
        if not isinstance(sys.exception(), ConnectionError):
            raise

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        is_warm_up = request["messages"][-1]["content"] == "Say OK."
        (server.warm_ups if is_warm_up else server.requests).append(request)
        server.ports.append(self.client_address[1])
        server.ids.append(self.headers["x-request-id"])
        script = strict(server.warm_up_script if is_warm_up else server.script)
        answer = script(request) if self.path == "/v1/chat/completions" else Whole(404, "no such path")
        if self.headers["authorization"] != f"Bearer {KEY}":
            answer = Whole(401, {"error": {"message": f"wrong key: {self.headers['authorization']}"}})
        try:
            self._answer(answer)
        except OSError:
            self.close_connection = True
            server.hung_up.append(request)

    def _answer(self, answer):
        if answer is HANG:
            return self._hang(b"")
        is_whole = isinstance(answer, Whole)
        self.send_response(answer.status if is_whole else 200)
        self.send_header("content-type", "application/json" if is_whole else "text/event-stream")
        for header in (("transfer-encoding", "chunked"), *(answer.headers if is_whole else ())):
            self.send_header(*header)
        self.end_headers()
        for step in [json.dumps(answer.body).encode()] if is_whole else answer:
            if step is HANG:
                self._hang(b": still here\n\n")
            self._write(
                step if isinstance(step, bytes) else f"data: {json.dumps(step, ensure_ascii=False)}\r\n\r\n".encode()
            )
        self._write(b"")

    def _write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _hang(self, keep_alive):
        while not select.select([self.connection], [], [], 0.05)[0]:
            if keep_alive:
                self._write(keep_alive)
        raise ConnectionResetError

    def log_message(self, *_):
        pass

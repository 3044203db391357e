"""An OpenAI-compatible chat endpoint on loopback that answers from a script."""

import json
import select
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


class ScriptedEndpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()

    def reset(self):
        self.script, self.requests, self.hung_up = assistant, [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        answer = self.server.script(request) if self.path == "/v1/chat/completions" else Whole(404, "no such path")
        if self.headers["authorization"] != f"Bearer {KEY}":
            answer = Whole(401, {"error": {"message": f"wrong key: {self.headers['authorization']}"}})
        try:
            self._answer(answer)
        except OSError:
            self.server.hung_up.append(request)

    def _answer(self, answer):
        if answer is HANG:
            return self._hang(b"")
        is_whole = isinstance(answer, Whole)
        self.send_response(answer.status if is_whole else 200)
        self.send_header("content-type", "application/json" if is_whole else "text/event-stream")
        self.end_headers()
        if is_whole:
            return self.wfile.write(json.dumps(answer.body).encode())
        for step in answer:
            if step is HANG:
                self._hang(b": still here\n\n")
            data = step if isinstance(step, bytes) else f"data: {json.dumps(step, ensure_ascii=False)}\r\n\r\n".encode()
            self.wfile.write(data)

    def _hang(self, keep_alive):
        while not select.select([self.connection], [], [], 0.05)[0]:
            self.wfile.write(keep_alive)
        raise ConnectionResetError

    def log_message(self, *_):
        pass

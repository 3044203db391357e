"""examples/telephone.py in a process of its own, with a scripted chat endpoint and a caller on AudioSocket."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.calls import in_loop, loud_s, text_heard, until
from support.endpoint import KEY, ScriptedEndpoint, call_chunks, chunk, says

from antiphon.bench.callers import AudioSocketCaller

EXAMPLE = Path(__file__).parents[3] / "examples/telephone.py"
# Other tests share the cores, so the engine must not judge the machine's speed.
RUN = """
import antiphon, runpy, sys
antiphon.Engine.__init__.__kwdefaults__.update(allow_slow=True, tts=sys.argv.pop(), llm_timeout_s=60)
runpy.run_path(sys.argv.pop(1))
"""


def clerk(request):
    if (last := request["messages"][-1])["role"] == "tool":
        return says(f"Your bicycle has been {last['content'].lower()}")
    return [*call_chunks(0, "find_repair", '{"ticket": "12"}'), chunk("tool_calls")]


@pytest.mark.slow
@in_loop
async def test_the_telephone_example_greets_and_answers_with_its_tool(engine, say, steady_voice):
    question = say("Is my bicycle ready? The ticket is twelve.", 8000)
    with ScriptedEndpoint() as endpoint:
        endpoint.script = clerk
        command = [sys.executable, "-c", RUN, EXAMPLE, "0", endpoint.url, "scripted", steady_voice()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | {"CHAT_API_KEY": KEY}, **pipes) as process:
            try:
                async with AudioSocketCaller(int(process.stdout.readline().split()[-1])) as caller:
                    await until(lambda: loud_s(caller) > 1.2)
                    caller.say(question)
                    await until(lambda: loud_s(caller) > 2.6 and time.monotonic() > caller.playout.runs_dry + 1.5, 120)
                    caller.send(0x00)
                    await until(caller.ended.is_set)
            finally:
                process.terminate()
            assert "Traceback" not in process.stderr.read()
    heard = text_heard(engine, caller)
    assert heard.startswith("Hello") and "since Monday" in heard
    assert "ready" in next(own for own in endpoint.requests[-1]["messages"][2:] if own["role"] == "user")["content"]

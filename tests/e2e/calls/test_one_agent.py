"""One agent from a file, behind every way in, with a scripted chat endpoint and a tool on loopback."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from difflib import SequenceMatcher
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.calls import in_loop, loud_s, open_calls, sideband, text_heard, until
from support.endpoint import KEY, TALE, ScriptedEndpoint, Whole, assistant, call_chunks, chunk, says, text_chunks
from support.realtime import COMPLETED, validated
from support.server import Server, wait_for
from support.sound import FRANCE, silence, wav, words

from antiphon.audio import g711
from antiphon.bench.callers import AudioSocketCaller, BadNetwork, SipCaller, TwilioCaller, WebRtcCaller

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
GREETING, APOLOGY, STOPPED = "Good morning.", "I am sorry about that.", "output_audio_buffer.stopped"
AGENT = f"""
instructions = "You answer the telephone."
greeting = "{GREETING}"
apology = "{APOLOGY}"
language = "en"
[turn_detection]
type = "server_vad"
[[tools]]
name = "get_weather"
url = "http://127.0.0.1:PORT/weather"
headers = {{ Authorization = "Bearer open" }}
timeout_s = 3
"""


class Weather(BaseHTTPRequestHandler):
    def do_POST(self):
        arguments = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((arguments, self.headers))
        if arguments["city"] == "Slowtown":
            return self.rfile.read()
        self.send_response(200 if arguments["city"] == "Paris" else 500)
        self.end_headers()
        self.wfile.write(b"sunny")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def _line(steady_voice, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    with ScriptedEndpoint() as endpoint, ThreadingHTTPServer(("127.0.0.1", 0), Weather) as tool:
        threading.Thread(target=tool.serve_forever, daemon=True).start()
        (folder / "agent.toml").write_text(AGENT.replace("PORT", str(tool.server_port)))
        flags = "--tts", steady_voice(), "--llm", endpoint.url, "--llm-model", "scripted", "--llm-api-key", KEY
        flags += "--agent", folder / "agent.toml", "--record", folder, "--sip-port", 0, "--audiosocket-port", 0
        with Server(*flags, "--llm-timeout-s", 60, api_key="sesame") as server:
            server.endpoint, server.tool, server.folder = endpoint, tool, folder
            yield server
        tool.shutdown()


@pytest.fixture
def line(_line):
    _line.endpoint.reset()
    _line.tool.requests = []
    yield _line
    _line.wait_until_idle()


def record_of(server, call_id):
    def ended():
        records = [json.loads(path.read_text()) for path in server.folder.glob(f"*_{call_id}.json")]
        return records and records[0]["outcome"] and records[0]

    return wait_for(ended)


def messages(server):
    return [(own["role"], own["content"]) for own in server.endpoint.requests[-1]["messages"]]


def says_about(heard, text):
    """All its words but one. The audio differs with each run's timing, and Whisper then mishears the odd word."""
    blocks = SequenceMatcher(None, words(heard), words(text)).get_matching_blocks()
    return sum(block.size for block in blocks) >= len(words(text)) - 1


async def greeted(caller):
    await until(lambda: loud_s(caller) > 0.3)
    await asyncio.sleep(1)


def calls_of(*calls, text=""):
    chunks = [own for number, call in enumerate(calls) for own in call_chunks(number, *call)]
    return [*text_chunks(text), *chunks, chunk("tool_calls")]


@pytest.mark.parametrize(
    ("kind", "protocol"),
    [(WebRtcCaller, None), (TwilioCaller, None), (AudioSocketCaller, "AudioSocket"), (SipCaller, "SIP")],
)
@in_loop
async def test_a_caller_is_greeted_interrupts_and_is_answered_by_a_tool(line, engine, say, kind, protocol):
    caller = kind(line.port(protocol), line.api_key)
    caller.delay_s = 0.8  # which only Twilio's marks can tell
    asking = say("How is the weather in Paris?", caller.said_rate)  # now, since loading the voice blocks the loop
    story = TALE * 3  # it must still be playing when a busy machine has heard the caller
    line.endpoint.script = lambda asked: (
        says(story) if "story" in asked["messages"][-1]["content"] else assistant(asked)
    )
    async with caller, sideband(line) as band:
        await greeted(caller)
        await band.write("Tell me a story.")
        await until(lambda: loud_s(caller) > 3)
        caller.say(asking)
        cut = await band.next("conversation.item.truncated")
        await band.next(COMPLETED)
        await until(lambda: "sunny" in str(band.of_type("response.done")) and band.events[-1]["type"] == STOPPED)
    heard, (_, _, greeting, _, (_, kept), question, *_) = words(text_heard(engine, caller)), messages(line)
    assert heard[:2] == words(GREETING) and says_about(" ".join(heard[-6:]), "The weather is sunny today.")
    slack = 1 + len(heard) // 20  # Whisper drops the odd word, and words within a clause are placed by estimate
    assert story.startswith(kept) and -slack <= len(heard[2:-5]) - len(words(kept)) <= slack + 2, heard
    assert greeting == ("assistant", GREETING) and says_about(question[1], "How is the weather in Paris?")
    [(arguments, headers)] = line.tool.requests
    assert (arguments, headers["authorization"]) == ({"city": "Paris"}, "Bearer open")
    assert headers["antiphon-call-id"] == headers["x-request-id"] == band.call["id"]
    kinds = [validated(event)["type"] for event in band.events]
    assert "response.output_audio.delta" not in kinds and kinds.count("output_audio_buffer.cleared") == 1
    if kind is WebRtcCaller:
        assert "function_call" in str(band.events) and "function_call" not in str(caller.events)

    record = record_of(line, band.call["id"])
    greeting, _, tale, question, made, result, answer = record["turns"]
    assert (record["outcome"], tale["text"], tale["interrupted"], answer["interrupted"]) == (
        "caller_left",
        kept,
        True,
        False,
    )
    assert (made["tool_call"]["name"], result["text"], set(answer["delays_ms"])) == (
        "get_weather",
        "sunny",
        {"transcribe", "chat", "voice", "wait"},
    )
    assert tale["start_s"] + cut["audio_end_ms"] / 1000 <= tale["end_s"] + 0.5 < answer["start_s"] < answer["end_s"]
    sound, rate = soundfile.read(line.folder / record["recording"], dtype="float32")
    for channel, turn in ((0, question), (1, answer)):
        part = sound[round((turn["start_s"] - 0.3) * rate) : round((turn["end_s"] + 0.3) * rate), channel]
        assert says_about(engine.transcribe(wav(part, rate)).text, turn["text"])


@pytest.mark.parametrize("kind", [SipCaller, WebRtcCaller])
@in_loop
async def test_a_question_gets_through_a_bad_network_from_a_caller_who_sends_no_silence(line, say, kind):
    network = BadNetwork()
    async with kind(line.port("SIP" if kind is SipCaller else None), line.api_key) as caller, sideband(line) as band:
        await greeted(caller)
        caller.network, caller.is_silent = network, True
        if kind is WebRtcCaller:
            ice, delayed = caller.peer.audio.sender.transport.transport, set()

            async def later(data, delay_s, send=ice._send):
                await asyncio.sleep(delay_s)
                await send(data)

            async def badly(data):
                if (delay_s := network.delay_s()) is not None:
                    delayed.add(asyncio.create_task(later(data, delay_s)))

            ice._send = badly
        caller.say(np.concatenate([say(FRANCE, caller.said_rate), silence(0.2, caller.said_rate)]))
        assert says_about((await band.next(COMPLETED))["transcript"], FRANCE)
        await until(lambda: "Paris" in str(band.of_type("response.done")))
        caller.network = None
        line.openai.realtime.calls.hangup(band.call["id"])


@in_loop
async def test_keys_reach_the_chat_model_as_one_message_and_stop_the_reply(line):
    async with TwilioCaller(line.port(), line.api_key) as caller, sideband(line) as band:
        await greeted(caller)
        await band.write("Tell me a story.")
        await until(lambda: loud_s(caller) > 1.5)
        for digit in "42#7":
            await caller.send({"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": digit}})
        await until(lambda: "keys: 7" in str(messages(line)))
    assert re.findall(r"pressed these keys: ([\d#]+)", str(messages(line))) == ["42#", "7"]
    assert {"event": "clear", "streamSid": caller.STREAM} in caller.messages


@in_loop
async def test_whatever_fails_is_apologised_for_and_the_call_goes_on(line):
    failures = {
        "status 500": calls_of(("get_weather", '{"city": "Nowhere"}')),
        "did not answer in 3 s": calls_of(("get_weather", '{"city": "Slowtown"}')),
        "not a JSON object": calls_of(("get_weather", "[1, 2, 3]")),
        "": Whole(400, {"error": {"message": "no"}}),
    }
    async with AudioSocketCaller(line.port("AudioSocket")) as caller, sideband(line) as band:
        await greeted(caller)
        for count, (cause, answer) in enumerate(failures.items(), 1):
            line.endpoint.script = lambda _, answer=answer: answer
            await band.write("Try.")
            await until(lambda count=count: str(band.of_type("response.done")).count(APOLOGY) == count)
            assert cause in str(band.of_type("conversation.item.done")[-2])
        line.endpoint.script = lambda _: calls_of(("get_weather", '{"city": "Paris"}'))
        await band.write("Go round in circles.")
        await until(lambda: "8 times in a row" in str(band.events))
    assert (len(line.tool.requests), line.log.count('"tool_failed"')) == (10, 4)


@in_loop
async def test_the_agent_hangs_up_after_its_goodbye_unless_it_is_spoken_over(line, engine):
    async with SipCaller(line.port("SIP")) as caller, sideband(line) as band:
        await greeted(caller)
        line.endpoint.script = lambda _: calls_of(("end_call", "{  }"), text=TALE)
        await band.write("Bye.")
        await until(lambda: "end_call" in str(band.of_type("response.done")))
        await band.send("output_audio_buffer.clear")
        await until(lambda: "The call goes on" in str(band.events))
        line.endpoint.script = lambda _: calls_of(("end_call", "{  }"), text="Thank you for calling.")
        await band.write("Bye.")
        await until(caller.ended.is_set)
    assert words(text_heard(engine, caller))[-1] == "calling"
    assert record_of(line, band.call["id"])["outcome"] == "agent_hung_up"


@in_loop
async def test_a_sideband_steers_a_call_with_its_own_tool_and_may_leave(line):
    line.endpoint.script = lambda asked: (
        says("Noon.") if asked["messages"][-1]["role"] == "tool" else calls_of(("clock", "{  }"))
    )
    async with AudioSocketCaller(line.port("AudioSocket")) as caller:
        async with sideband(line) as band:
            await greeted(caller)
            await band.send("input_audio_buffer.append", audio="")
            assert "comes from its line" in (await band.next("error"))["error"]["message"]
            output = {"format": {"type": "audio/pcm"}}
            await band.send(
                "session.update",
                session={"instructions": "Tell the time.", "tools": [{"name": "clock"}], "audio": {"output": output}},
            )
            assert (await band.next("session.updated"))["session"]["audio"]["output"]["format"]["rate"] == 8000
            await band.write("What time is it?")
            call_id = (await band.next("response.function_call_arguments.done"))["call_id"]
            await until(lambda: band.events[-1]["type"] == "response.done")
            await band.send(
                "conversation.item.create", item={"type": "function_call_output", "call_id": call_id, "output": "12"}
            )
            await band.send("response.create")
            await until(lambda: "Noon." in str(band.events))
        await asyncio.sleep(0.2)
        assert len(open_calls(line)) == 1
    assert messages(line)[0] == ("system", "Tell the time.") and messages(line)[-1] == ("tool", "12")
    assert [tool["function"]["name"] for tool in line.endpoint.requests[-1]["tools"]] == [
        "get_weather",
        "end_call",
        "clock",
    ]


def program(name, package):
    return shutil.which(name) or pytest.skip(f"there is no {name}; on Debian, apt install {package}")


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def hangs_up_after_answering(request):
    return (
        calls_of(("end_call", "{  }"), text="The capital of France is Paris.")
        if "France" in str(request)
        else assistant(request)
    )


@pytest.mark.parametrize("codec", ["PCMU", "PCMA"])
def test_baresip_asks_hears_the_answer_and_is_hung_up_on(line, engine, say, tmp_path, codec):
    baresip, line.endpoint.script = program("baresip", "baresip-core"), hangs_up_after_answering
    (tmp_path / "said.wav").write_bytes(
        wav(np.concatenate([silence(2.5, 8000), say(FRANCE, 8000), silence(60, 8000)]), 8000)
    )
    (tmp_path / "accounts").write_text(f"<sip:caller@127.0.0.1>;regint=0;audio_codecs={codec}\n")
    settings = [
        f"sip_listen 127.0.0.1:{free_port()}",
        "net_interface 127.0.0.1",
        "module_path /usr/lib/baresip/modules",
    ]
    settings += [f"audio_source aufile,{tmp_path}/said.wav", "audio_player aubridge,nowhere", f"snd_path {tmp_path}"]
    settings += [f"module {name}.so" for name in ("g711", "aufile", "aubridge", "sndfile")]
    (tmp_path / "config").write_text("\n".join([*settings, "module_tmp account.so", "module_app menu.so", ""]))
    command = [baresip, "-f", tmp_path, "-e", f"/dial sip:agent@127.0.0.1:{line.port('SIP')}"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as phone:
        try:
            record = record_of(line, wait_for(lambda: open_calls(line))[0]["id"])
        finally:
            phone.terminate()
    assert record["outcome"] == "agent_hung_up" and says_about(record["turns"][1]["text"], FRANCE)
    [heard] = tmp_path.glob("*-dec.wav")
    assert says_about(engine.transcribe(heard).text, f"{GREETING} The capital of France is Paris.")


def test_sipp_asks_and_is_answered(line, say, tmp_path):
    sipp = program("sipp", "sip-tester")
    (tmp_path / "said.ulaw").write_bytes(g711.MU_LAW.encode(np.concatenate([silence(2, 8000), say(FRANCE, 8000)])))
    scenario = subprocess.run([sipp, "-sd", "uac"], capture_output=True, text=True).stdout
    (tmp_path / "uac.xml").write_text(
        scenario.replace("<pause/>", '<nop><action><exec rtp_stream="said.ulaw,1,0"/></action></nop><pause/>')
    )
    command = [
        sipp,
        "-sf",
        "uac.xml",
        "-i",
        "127.0.0.1",
        "-mi",
        "127.0.0.1",
        "-ci",
        "127.0.0.1",
        "-p",
        str(free_port()),
    ]
    command += ["-m", "1", "-d", "6000", "-nostdin", f"127.0.0.1:{line.port('SIP')}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as phone:
        call_id = wait_for(lambda: open_calls(line))[0]["id"]
    record = record_of(line, call_id)
    sound, rate = soundfile.read(line.folder / record["recording"], dtype="float32")
    assert (phone.returncode, record["outcome"], record["turns"][0]["text"]) == (0, "caller_left", GREETING)
    assert np.abs(sound[2 * rate :, 0]).max() > 0.1


def test_pipecats_serializers_and_ours_understand_each_other(line, engine, tmp_path):
    python = ROOT / ".venv-clients/bin/python"
    if not python.exists():
        pytest.skip("`make test-slow` installs the clients")
    line.endpoint.script = lambda _: says("The capital of France is Paris, which is on the river.")
    subprocess.run(
        [python, ROOT / "tests/e2e/clients/as_providers.py", line.url, line.api_key, tmp_path], check=True, timeout=200
    )
    for provider in ("twilio", "telnyx", "plivo"):
        heard = engine.transcribe(wav(np.fromfile(tmp_path / f"{provider}.pcm", "<i2"), 8000)).text
        assert "capital of Franc" in heard  # "France is" sounds like "Francis"


def test_a_voice_that_is_not_there_stops_the_start(steady_voice, voxtral, tmp_path):
    (tmp_path / "agent.toml").write_text('voice = "nobody"')
    flags = (
        "--asr",
        voxtral,
        "--tts",
        steady_voice(),
        "--llm",
        "http://127.0.0.1:1/v1",
        "--llm-model",
        "none-such",
        "--allow-slow",
    )
    command = [
        sys.executable,
        "-m",
        "antiphon",
        "serve",
        "--port",
        "0",
        "--weights",
        "f32",
        *flags,
        "--agent",
        tmp_path / "agent.toml",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1 and re.search("error: in --agent .*has no voice 'nobody'", done.stderr), done.stderr

"""What a new user does. It runs in the installed environment: use.py C|plain ASR_FOLDER LLM_FOLDER VOICE_FILE"""

import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import httpx

kernels, asr, llm, tts = sys.argv[1:]
ANTIPHON = Path(sys.executable).with_name("antiphon")
assert Path(find_spec("antiphon").origin).is_relative_to(sys.prefix)
assert not find_spec("ray")


def antiphon(*arguments):
    """With the models in folders, and an empty cache."""
    done = subprocess.run([ANTIPHON, *arguments], capture_output=True, text=True, env=os.environ | {"HF_HOME": "empty"})
    assert done.returncode == 0, done.stderr
    return done


antiphon("speak", "Tell me the capital of France.", "-o", "question.wav", "--model", tts)
answer = antiphon("converse", "question.wav", "-o", "answer.wav", "--asr", asr, "--llm", llm, "--tts", tts)
assert "Paris" in answer.stdout, answer.stdout
assert Path("answer.wav").stat().st_size > 20_000
assert ("several times slower: the C kernels were not built" in answer.stderr) == (kernels == "plain"), answer.stderr

with Path("log").open("w") as log:  # with the models in the cache
    server = subprocess.Popen([ANTIPHON, "serve", "--port", "0", "--asr", "whisper-tiny", "--allow-slow"], stderr=log)
try:
    while not (ready := re.search(r"listening on (\S+).*ready", Path("log").read_text(), re.DOTALL)):
        assert server.poll() is None, Path("log").read_text()
        time.sleep(0.1)
    http = httpx.Client(base_url=ready[1], timeout=120, trust_env=False)
    files = re.findall(r'"\.?/?(static/[^"]+)"', http.get("/").text)
    assert len(files) > 2
    assert {http.get(f"/{file}").status_code for file in files} == {200}
    heard = http.post("/v1/audio/transcriptions", files={"file": Path("question.wav").read_bytes()}).json()
    assert "France" in heard["text"], heard
finally:
    server.terminate()
assert server.wait(30) == 0

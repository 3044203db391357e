"""Turns text into phonemes in a process of its own, since the phonemiser is C code that some texts crash."""

import json
import selectors
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from antiphon.core.errors import InputError, ModelError

_PROGRAM = Path(__file__).with_name("phonemiser_process.py")
_TIMEOUT_S = 10  # a clause takes a millisecond
_EXTRAS = {"japanese": "ja", "thai": "th", "pinyin": "zh"}  # of piper-tts, by the voice's phoneme type


class Phonemiser:
    _is_ready: bool

    def __init__(self, config_path: Path, phoneme_type: str, download_folder: Path) -> None:
        # By its path, so that it starts without importing the rest of Antiphon.
        self._command = [sys.executable, "-P", str(_PROGRAM), str(config_path), str(download_folder)]
        self._phoneme_type = phoneme_type
        self._start()

    def _wait_until_ready(self) -> None:
        """There is no time limit, since it may be downloading."""
        if self._is_ready:
            return
        greeting = self._receive(timeout_s=None) or {"error": "its process ended"}
        if "error" not in greeting:
            self._is_ready = True
            return
        self._restart()
        extra = _EXTRAS.get(self._phoneme_type) if greeting.get("lacks_module") else None
        remedy = f"; run pip install 'piper-tts[{extra}]'" if extra else ""
        raise ModelError(f"the voice's phonemiser did not start ({greeting['error']}){remedy}")

    def __call__(self, text: str) -> list[list[str]]:
        """The phonemes of each sentence."""
        if self._process.poll() is not None:  # through no fault of this text
            self._restart()
        self._wait_until_ready()
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(json.dumps(text).encode() + b"\n")
            answer = self._receive(_TIMEOUT_S)
        except OSError:
            answer = None
        if answer is None:
            self._restart()
        if answer is None or "error" in answer:
            raise InputError("the phonemiser failed on a part of the text, which is left out")
        return answer["sentences"]

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only its parent. It ends when its input does.
        self._process = subprocess.Popen(
            self._command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._stop, self._is_ready = weakref.finalize(self, _stop, self._process), False

    def _restart(self) -> None:
        self._stop()
        self._start()

    def _receive(self, timeout_s: float | None) -> dict[str, Any] | None:
        """None if it has crashed or hung."""
        output, line = self._process.stdout, b""
        assert output is not None
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if not selector.select(timeout_s) or not (more := output.read(1 << 16)):
                    return None
                line += more
        return dict(json.loads(line))


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()

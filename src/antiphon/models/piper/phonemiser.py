"""Turns text into phonemes in a process of its own, since the phonemiser is C code that some texts crash."""

import json
import re
import selectors
import subprocess
import sys
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from antiphon.core.errors import InputError, ModelError
from antiphon.core.folders import cache_folder

_PROGRAM = Path(__file__).with_name("phonemiser_process.py")
_TIMEOUT_S = 10  # a clause takes a millisecond
_EXTRAS = {"japanese": "ja", "thai": "th", "pinyin": "zh"}  # of piper-tts, by the voice's phoneme type
# espeak joins letters with dots between them, as in "U.S.A.", in a buffer whose end it does not check.
_FEW_DOTS = re.compile(r"(?:[^.]*\.){12}|.+", re.DOTALL)
_LONG_WORD = re.compile(r"\S{64}")  # it takes off each "'s" by recursion, until the stack is used up


class Phonemiser:
    _is_ready: bool

    def __init__(
        self, language: str, phoneme_type: str = "espeak", vowel_clusters: Iterable[Sequence[str]] = ()
    ) -> None:
        """language: as espeak names it"""
        config = {"espeak": {"voice": language}, "phoneme_type": phoneme_type, "vowel_clusters": list(vowel_clusters)}
        # By its path, so that it starts without importing the rest of Antiphon.
        self._command = [sys.executable, "-P", str(_PROGRAM), json.dumps(config), str(cache_folder() / "piper")]
        self._language, self._phoneme_type = language, phoneme_type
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

    def __call__(self, text: str, language: str | None = None) -> list[list[str]]:
        """The phonemes of each sentence."""
        text = re.sub(r"\[(?=\[)", "[ ", text)  # Piper would read [[...]] as raw phonemes
        parts = _FEW_DOTS.findall(_LONG_WORD.sub(r"\g<0> ", text))
        return [sentence for part in parts for sentence in self._ask(part, language or self._language)]

    def _ask(self, text: str, language: str) -> list[list[str]]:
        if self._process.poll() is not None:  # through no fault of this text
            self._restart()
        self._wait_until_ready()
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(json.dumps([text, language]).encode() + b"\n")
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

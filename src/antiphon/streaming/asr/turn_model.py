"""Pipecat's Smart Turn v3, which hears from a voice's tune and pace whether its turn is over."""

import functools
import importlib.util
import logging
import os
from pathlib import Path

import huggingface_hub
import numpy as np

from antiphon.core.cores import usable_cores
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.core.folders import TURN_MODEL_VARIABLE
from antiphon.loading.onnx import open_session
from antiphon.nn.mel import HOP_SAMPLES, LogMel
from antiphon.streaming.asr.vad import SAMPLE_RATE

log = logging.getLogger(__name__)

WINDOW_S = 8
_REPO, _FILE = "pipecat-ai/smart-turn-v3", "smart-turn-v3.2-cpu.onnx"


class TurnModel:
    def __init__(self, path: Path) -> None:
        self._session, self._log_mel = open_session(path, threads=min(2, usable_cores())), LogMel(80)
        if [(own.name, own.shape[1:]) for own in self._session.get_inputs()] != [("input_features", [80, 800])]:
            raise ModelError(f"{path} is not a Smart Turn v3 model")

    def __call__(self, samples: Samples) -> float:
        """The probability that the turn is over. samples: the turn, up to 200 ms into a pause"""
        size = WINDOW_S * SAMPLE_RATE
        window = np.pad(samples[-size:], (max(0, size - samples.size), 0))
        window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
        features = self._log_mel(window, size // HOP_SAMPLES).numpy().T[None]  # [1, mels, frames]
        return float(self._session.run(None, {"input_features": np.ascontiguousarray(features)})[0].item())


@functools.cache
def find() -> TurnModel | None:
    """It never downloads, since a call is waiting."""
    given = os.environ.get(TURN_MODEL_VARIABLE)
    if given == "none":
        return None
    try:
        return TurnModel(Path(given).expanduser() if given else _installed())
    except ModelError as error:
        log.warning("turns are ended by their words alone: %s", error)
        return None


def _installed() -> Path:
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(_REPO, _FILE), str):
        return Path(cached)
    package = importlib.util.find_spec("pipecat")  # found, not imported, so none of its dependencies are needed
    folder = Path(package.origin).parent / "audio/turn/smart_turn/data" if package and package.origin else None
    if folder and (files := sorted(folder.glob("smart-turn-v3*.onnx"))):
        return files[-1]
    raise ModelError(f"for the end-of-turn model, run `hf download {_REPO} {_FILE}` and start again")

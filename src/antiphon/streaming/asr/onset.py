"""Whether a sound is speech beyond doubt, and so may interrupt a reply before any of its words are known."""

from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

ONSET = frames_in(0.1)  # shorter bursts are clicks
# Knocks, thuds and hums also pass the detector's threshold, but seldom with a voice's certainty or for long.
_SURE_PROBABILITY = 0.985
_SURE_FRAMES = frames_in(0.6)


def is_surely_speech(buffer: VadBuffer, end: int, run: int) -> bool:
    """For the `run` frames of speech before frame `end`. Ask at each frame."""
    return run >= _SURE_FRAMES or buffer.probability(end - 1) >= _SURE_PROBABILITY

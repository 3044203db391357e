"""Changes the pace of speech and keeps its pitch, with FFmpeg's atempo."""

from fractions import Fraction

import av
import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.core.events import Samples


class Tempo:
    """For one stretch of speech, which ends with `final`."""

    def __init__(self, speed: float, sample_rate: int) -> None:
        self._rate, self._graph = sample_rate, av.filter.Graph()
        source = self._graph.add_abuffer(
            format="flt", sample_rate=sample_rate, layout="mono", time_base=Fraction(1, sample_rate)
        )
        # Outside 0.5 to 2 one filter refuses, or skips samples.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        filters = [self._graph.add("atempo", str(factor)) for factor in factors]
        self._graph.link_nodes(source, *filters, self._graph.add("abuffersink")).configure()

    def process(self, samples: Samples, *, final: bool = False) -> Samples:
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
            frame.sample_rate = self._rate
            self._graph.push(frame)
        if final:
            self._graph.push(None)
        blocks = [EMPTY]
        while True:
            try:
                pulled = self._graph.pull()
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(blocks)
            blocks.append(np.asarray(pulled.to_ndarray(), np.float32).ravel())

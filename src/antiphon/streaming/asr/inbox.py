"""A transcription's input, in order, until the voice detector gets to it."""

from collections import deque

import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.streaming.asr.vad import FRAME_SAMPLES, SAMPLE_RATE, Detector
from antiphon.streaming.asr.vad_buffer import VadBuffer

Mark = Flush | Clear | End | TranscribeOptions

_MAX_SAMPLES, _MAX_MARKS = 10 * SAMPLE_RATE, 16
_STEP_SAMPLES = 2 * SAMPLE_RATE  # judged in one step


class Inbox:
    def __init__(self) -> None:
        self._queue: deque[tuple[Samples | Mark, float]] = deque()  # with the time of arrival
        self._marks = 0
        self.sample_count = 0
        self.arrived = 0.0  # when the input that was taken last did

    @property
    def has_room(self) -> bool:
        return self.sample_count < _MAX_SAMPLES and self._marks < _MAX_MARKS

    @property
    def oldest(self) -> float:
        """When the next input arrived."""
        return self._queue[0][1]

    def put(self, item: Item, now: float) -> None:
        if isinstance(item, np.ndarray):
            self.sample_count += item.size
        elif isinstance(item, Flush | Clear | End | TranscribeOptions):
            self._marks += 1
        else:
            raise InputError(f"a transcription takes audio, not {type(item).__name__}")
        self._queue.append((item, now))

    def work_size(self, buffer: VadBuffer) -> int:
        """0 while there is neither a mark nor a whole frame."""
        if not self._queue or (not self._marks and buffer.unjudged_samples + self.sample_count < FRAME_SAMPLES):
            return 0
        return 1 + min(self.sample_count, _STEP_SAMPLES) // FRAME_SAMPLES

    def has_audio_next(self, buffer: VadBuffer) -> bool:
        """Whether `take` has work that hands out no mark."""
        return bool(self.work_size(buffer)) and (isinstance(self._queue[0][0], np.ndarray) or self._must_fill(buffer))

    @property
    def has_end_next(self) -> bool:
        """Of a turn, or of the stream."""
        return bool(self._queue) and isinstance(self._queue[0][0], Flush | End)

    def take(self, buffer: VadBuffer, detector: Detector, threshold: float) -> Mark | None:
        """Puts audio in the buffer, or hands out the mark that follows it. Before a flush the buffer is filled up."""
        item, self.arrived = self._queue[0]
        if isinstance(item, np.ndarray):
            buffer.record(self.take_audio(), detector, threshold)
        elif self._must_fill(buffer):
            buffer.record(EMPTY, detector, threshold, final=True)
        else:
            self._queue.popleft()
            self._marks -= 1
            return item
        return None

    def _must_fill(self, buffer: VadBuffer) -> bool:
        return self.has_end_next and buffer.unjudged_samples > 0

    def has_only_audio(self, most_samples: int) -> bool:
        return not self._marks and self.sample_count <= most_samples

    def take_audio(self) -> Samples:
        chunks, room = [], _STEP_SAMPLES
        while room and self._queue and isinstance(chunk := self._queue[0][0], np.ndarray):
            self.arrived = self._queue.popleft()[1]
            if chunk.size > room:
                self._queue.appendleft((chunk[room:], self.arrived))
            chunks.append(chunk[:room])
            room -= chunks[-1].size
        self.sample_count -= _STEP_SAMPLES - room
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

"""The two protocols that join models to the engine. Neither side imports the other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from antiphon.core.errors import ModelError
from antiphon.core.events import Event
from antiphon.core.inputs import Item
from antiphon.core.settings import Precision

Role = Literal["asr", "llm", "tts", "duplex", "codec"]

# What one stream got out of a step. An exception ends that stream alone.
Outcome = list[Event] | Exception


class Pending(NamedTuple):
    """A step that a device is still working on. Its streams are left alone until `finish` has been called."""

    is_done: Callable[[], bool]
    finish: Callable[[], list[Outcome]]


def finished(result: list[Outcome] | Pending) -> list[Outcome]:
    return result.finish() if isinstance(result, Pending) else result


@dataclass(frozen=True)
class CostProfile:
    """What a model's live streams were measured to cost, with full caches."""

    loads: tuple[float, ...] = ()  # the share of the device's time that 1, 2, ... of them need; empty if unknown
    start_s: float = 0.0  # the work before a voice's first audio
    stretch: float = 1.0  # the load at which a sole stream still keeps up, by doing less
    turn_load: float = 0.0  # of a transcriber for one caller's turn with no updates; 0 if it cannot leave those out

    def load(self, streams: int) -> float:
        """Measuring stops past real time, so the loads go on in proportion."""
        if not self.loads or not streams:
            return 0.0
        return self.loads[streams - 1] if streams <= len(self.loads) else self.loads[-1] * streams / len(self.loads)


@dataclass(frozen=True)
class ModelInfo:
    """All that the front end knows of a loaded model."""

    name: str
    role: Role
    slots: int
    weights: Precision
    sample_rate: int = 0  # of its input or output audio
    chunk_s: float = 0.0  # the size of audio chunk that it prefers
    languages: tuple[str, ...] = ()
    translates: bool = False
    voices: tuple[str, ...] = ()
    voice_languages: tuple[str, ...] = ()  # of each voice; without them, all speak the first of `languages`
    blends_voices: bool = False
    has_role_prompt: bool = False  # a duplex model that follows its prompt; without this it says it aloud
    clip_rate: int = 0  # of the recordings that a voice model clones; 0 if it cannot
    sets_speed: bool = True  # or else the front end changes the pace of its audio
    codebooks: int = 0
    codebook_size: int = 0
    own_lane: bool = False  # its steps cannot be cut short, so they run on a thread of their own
    device: str = "cpu"
    is_remote: bool = False  # a chat endpoint, whose device and precision are not known
    stream_bytes: int = 0  # of one slot's full caches
    costs: CostProfile = CostProfile()

    def __hash__(self) -> int:
        return hash(self.name)  # admission counts these often, and the other fields are long

    @property
    def key(self) -> str:
        """Unique in an engine. A name is not: a Moshi folder serves as the codec too."""
        return f"{self.role}:{self.name}"

    @property
    def keeps_up(self) -> bool:
        return self.costs.load(1) <= self.costs.stretch


class Work(NamedTuple):
    kind: str  # streams of one model that need the same kind are batched
    size: int = 1  # the cost of a step grows with the sum of its sizes
    due: float | None = None  # on the engine's clock; None takes whatever time is left, and 0 goes first
    is_optional: bool = False  # it is not begun while live work keeps the lane busy
    is_playing: bool = False  # its listener would hear a gap if it were late


class ModelStream(Protocol):
    def wants_input(self) -> bool:
        """Whether there is room for another item. It must hold whenever `next` is None."""

    def push(self, item: Item, now: float) -> None:
        """Only buffers. `now` is when the item reached the engine, and deadlines count from it."""

    def next(self, now: float) -> Work | None:
        """What the stream needs. After an `End`, None means that it has finished."""

    def interrupt(self) -> None:
        """Drops pending input and the output under way, and keeps what is reusable."""

    def snapshot(self) -> Any:
        """A copy of all the stream's state, which any slot of the same model can restore, any number of times."""

    def restore(self, snapshot: Any) -> None: ...


class Model(Protocol):
    info: ModelInfo

    def open(self, slot: int, options: Any) -> ModelStream: ...

    def step(self, kind: str, streams: Sequence[Any]) -> list[Outcome] | Pending:
        """Runs one batch, in bounded time.

        A step that raises must have advanced no stream, because the engine then repeats it for each stream alone
        to find the one at fault. So compute first, and record the results through `each`.
        """

    def warm_up(self) -> None:
        """Pays the first-use costs before any caller does."""

    def measure(self) -> CostProfile:
        """Once it is warm, and before any stream is open: it runs in their slots."""


class Loaded(NamedTuple):
    info: ModelInfo
    free_bytes: int  # of the host's memory, now that the model is in it


def check_finite(model: ModelInfo, is_finite: bool) -> None:
    if not is_finite:
        raise ModelError(f"{model.name} produced NaN; its weights may be damaged")


T = TypeVar("T")


def each(record: Callable[[T], list[Event]], items: Iterable[T]) -> list[Outcome]:
    """Runs the per-stream part of a step, so that one stream's exception leaves the others alone."""
    outcomes: list[Outcome] = []
    for item in items:
        try:
            outcomes.append(record(item))
        except Exception as error:
            outcomes.append(error)
    return outcomes

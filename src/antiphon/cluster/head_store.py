"""What replicas have in common, kept on the head node: the saved voices, and one page of all their metrics.

No call passes through it, and calls go on without it.
"""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.frontend.voices import SavedVoice, VoiceStore
from antiphon.server.metrics import Metrics

SHARE_EVERY_S = 2
_GONE_S = 5 * SHARE_EVERY_S
_ASK_S, _WRITE_S = 1, 30

Listing = dict[str, tuple[int, int]]  # each file's size and time


class HeadStore:
    def __init__(self, voices_dir: Path | None) -> None:
        self._voices = VoiceStore(voices_dir)
        self._metrics: dict[str, tuple[float, list[Metric]]] = {}

    async def list_voices(self) -> Listing:
        return await asyncio.to_thread(_listing, self._voices.folder)

    async def read_voice(self, file: str) -> bytes:
        return await asyncio.to_thread((self._voices.folder / file).read_bytes)

    async def add_voice(self, *fields: Any) -> SavedVoice | AntiphonError:
        return await _outcome(self._voices.add, *fields)

    async def delete_voice(self, name: str) -> AntiphonError | None:
        return await _outcome(self._voices.delete, name)

    async def share_metrics(self, replica: str, metrics: list[Metric], wants_page: bool) -> bytes:
        now = time.monotonic()
        self._metrics = {name: own for name, own in self._metrics.items() if own[0] > now - _GONE_S}
        self._metrics[replica] = now, metrics
        if not wants_page:
            return b""
        return await asyncio.to_thread(_page, {name: own for name, (_, own) in self._metrics.items()})


async def _outcome(action: Callable[..., Any], *arguments: Any) -> Any:
    """Ray would wrap a raised error in a traceback."""
    try:
        return await asyncio.to_thread(action, *arguments)
    except AntiphonError as error:
        return error


def _listing(folder: Path) -> Listing:
    listing = {}
    for path in folder.glob("*.voice"):
        with contextlib.suppress(OSError):
            listing[path.name] = (status := path.stat()).st_size, status.st_mtime_ns
    return listing


def _page(by_replica: dict[str, list[Metric]]) -> bytes:
    merged: dict[str, Metric] = {}
    for replica, metrics in by_replica.items():
        for metric in metrics:
            family = merged.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
            family.samples += [own._replace(labels={**own.labels, "replica": replica}) for own in metric.samples]

    class Merged(Collector):
        def collect(self) -> Iterable[Metric]:
            return merged.values()

    registry = CollectorRegistry()
    registry.register(Merged())
    return generate_latest(registry)


class SharedMetrics(Metrics):
    """A replica's side."""

    def __init__(self, head_store: Any, replica: str) -> None:
        super().__init__()
        self._head_store, self._replica = head_store, replica

    async def page(self) -> bytes:
        return await self.share(wants_page=True) or _page({self._replica: list(self.registry.collect())})

    async def share(self, wants_page: bool = False) -> bytes:
        with contextlib.suppress(Exception):  # whatever keeps the head from answering
            asked = self._head_store.share_metrics.remote(self._replica, list(self.registry.collect()), wants_page)
            return await _within(SHARE_EVERY_S, asked)
        return b""


class MirroredVoices(VoiceStore):
    """A replica's side. It reads a copy of its own, so that a call never waits for the head."""

    def __init__(self, head_store: Any) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="antiphon-voices-")
        super().__init__(self._scratch.name)
        self._head_store, self._copied, self._copying = head_store, Listing(), asyncio.Lock()

    def add(self, name: str, clip: bytes, ref_text: str = "", consent: str = "") -> SavedVoice:
        return _answer(self._head_store.add_voice.remote(name, clip, ref_text, consent))

    def delete(self, name: str) -> None:
        _answer(self._head_store.delete_voice.remote(name))

    async def refresh(self, patience_s: float = _ASK_S) -> None:
        """After that long, the copy that there is will do."""
        with contextlib.suppress(Exception):
            async with asyncio.timeout(patience_s):
                if await _within(patience_s, self._head_store.list_voices.remote()) != self._copied:
                    await self._copy(patience_s)

    async def _copy(self, patience_s: float) -> None:
        async with self._copying:
            listing = await _within(patience_s, self._head_store.list_voices.remote())
            for file in self._copied.keys() - listing.keys():
                (self.folder / file).unlink(missing_ok=True)
                del self._copied[file]
            for file, revision in listing.items() - self._copied.items():
                data = await _within(patience_s, self._head_store.read_voice.remote(file))
                await asyncio.to_thread(self._place, file, data)
                self._copied[file] = revision

    def _place(self, file: str, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as partial:
            partial.write(data)
        Path(partial.name).replace(self.folder / file)


async def _within(seconds: float, asked: Any) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await asked
    except BaseException:
        asked.cancel()  # or Ray would queue it until the head is back
        raise


def _answer(asked: Any) -> Any:
    """For the routes' threads."""
    try:
        answer = asked.result(timeout_s=_WRITE_S)
    except Exception:
        asked.cancel()
        raise BusyError("the head node, which keeps the voices, is not answering; try again shortly") from None
    if isinstance(answer, AntiphonError):
        raise answer
    return answer

"""Work that nobody is listening to yet waits its turn for a slot, where a live caller would be refused."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn, TypeVar

from fastapi import Request

from antiphon.core.errors import BusyError
from antiphon.core.inputs import Options
from antiphon.frontend.session import new_watcher
from antiphon.server.service import POLL_S, Service
from antiphon.sessions import Sessions

T = TypeVar("T")


class FileQueue:
    def __init__(self, service: Service) -> None:
        self._service, self._waiting = service, 0
        self._first_in_line = defaultdict[str, asyncio.Lock](asyncio.Lock)  # for each model; these locks are fair

    def check_room(self) -> None:
        if self._waiting >= (limit := self._service.limits.queued_files):
            _refuse(f"{limit} files are waiting their turn, which is the limit; try again shortly")

    async def open(self, options: Options, start: Callable[[Sessions], T]) -> T:
        """Calls `start` once the model has a slot for a file, or at once if only live calls are in the way.

        Those may go on for hours, so it is better that `start` is refused.
        """
        self.check_room()
        self._count(1)
        try:
            async with asyncio.timeout(self._service.limits.queue_s):
                line = self._first_in_line[(await self._service.running_sessions()).client.model_for(options).key]
                has_waited = line.locked()
                async with line:
                    while True:
                        sessions = await self._service.running_sessions()
                        admission, model = sessions.client.admission, sessions.client.model_for(options)
                        # A file that ends between the two questions must not look like a call that is in the way.
                        has_waited = has_waited or admission.has_files(model)
                        if admission.has_room_for_file(model) or not has_waited:
                            return start(sessions)
                        await asyncio.sleep(POLL_S)
        except TimeoutError:
            _refuse(f"no slot came free in {self._service.limits.queue_s:g} s; try again later")
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._waiting += change
        self._service.metrics.files_waiting.set(self._waiting)


def file_queue_of(request: Request) -> FileQueue:
    queue: FileQueue = request.app.state.files
    return queue


def _refuse(cause: str) -> NoReturn:
    error = BusyError(cause)
    new_watcher.get()().on_refused(error)
    raise error from None

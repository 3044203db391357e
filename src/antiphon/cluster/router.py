"""Ray's routing hook. It runs in each proxy, and only ranks: the replica that is asked admits or refuses."""

import asyncio
import math
import pickle
import random
import time
from dataclasses import dataclass
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica
from starlette.requests import HTTPConnection

from antiphon.cluster import proxy
from antiphon.server.routes import route_of

_ASKED = 4  # replicas whose open requests are counted for each new one
_ANSWER_S = 0.5
_FORGET_S = 2
_NO_REPORT: dict[str, Any] = {"room": {"any": 1}, "requests": 0}  # from a replica that has only just started


@dataclass
class _Sent:
    replica: ReplicaID
    chosen_at: float
    arrived_at: float = math.inf


class RoomRouter(RequestRouter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._leaving: dict[ReplicaID, RunningReplica] = {}
        self._sent: dict[str, _Sent] = {}

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        """Ray drops a replica when it starts to drain, but its calls may still have to resume."""
        running = {replica.replica_id for replica in replicas}
        for key in self.curr_replicas.keys() - running - self._leaving.keys():
            self._event_loop.create_task(self._forget_when_gone(self.curr_replicas[key]))
        self._leaving = {key: replica for key, replica in self.curr_replicas.items() if key not in running}
        super().update_replicas([*replicas, *self._leaving.values()])
        self._tell_proxy()

    def on_replica_actor_died(self, replica_id: ReplicaID) -> None:
        self._leaving.pop(replica_id, None)
        super().on_replica_actor_died(replica_id)
        self._tell_proxy()

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        if sent := self._sent.get(pending_request.metadata.internal_request_id):
            sent.arrived_at = time.monotonic()

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        running = [replica for replica in candidate_replicas if replica.replica_id not in self._leaving]
        if pending_request is None:
            return [running]
        pending_request.routing_context.should_backoff = True
        connection = HTTPConnection(pickle.loads(pending_request.args[0]).asgi_scope)  # as this proxy pickled it
        route = route_of(connection)
        holder, jobs = proxy.holder_for(connection, route), route.jobs if route else ()
        if holders := [replica for replica in candidate_replicas if replica.replica_id.unique_id == holder]:
            return [holders]
        # A random few, so that proxies with the same reports do not all pick the same replica.
        running.sort(key=lambda replica: (_reported_room(replica, jobs) <= 0, random.random()))
        running[:_ASKED] = await self._ranked(running[:_ASKED], jobs)
        if running:
            now = time.monotonic()
            self._sent = {key: sent for key, sent in self._sent.items() if sent.chosen_at > now - _FORGET_S}
            self._sent[pending_request.metadata.internal_request_id] = _Sent(running[0].replica_id, now)
        return [[replica] for replica in running]

    async def _ranked(self, replicas: list[RunningReplica], jobs: tuple[str, ...]) -> list[RunningReplica]:
        """A report is up to a second old, so the requests that have come and gone since are set against it."""
        if len(replicas) < 2:
            return replicas
        asked_at = time.monotonic()
        counts = await asyncio.gather(*map(self._open_requests, replicas))
        recent = [sent for sent in self._sent.values() if sent.chosen_at > asked_at - _FORGET_S]
        uncounted = [sent.replica for sent in recent if sent.arrived_at > asked_at]
        room = {
            replica: _reported_room(replica, jobs)
            + (replica.routing_stats or _NO_REPORT)["requests"]
            - (count + uncounted.count(replica.replica_id))
            for replica, count in zip(replicas, counts, strict=True)
        }
        for replica in (replica for replica, count in zip(replicas, counts, strict=True) if count == math.inf):
            # It may only be slow, so it goes after those that have room, but before those that would refuse.
            sent_there = sum(sent.replica == replica.replica_id for sent in recent)
            room[replica] = 0.5 if _reported_room(replica, jobs) > sent_there else -math.inf
        return sorted(replicas, key=room.__getitem__, reverse=True)

    async def _open_requests(self, replica: RunningReplica) -> float:
        """Through every proxy. Infinite if it does not answer."""
        try:
            count: int = await asyncio.wait_for(replica.get_queue_len(deadline_s=_ANSWER_S), _ANSWER_S)
        except Exception:  # dead or frozen; Ray's health check deals with it
            return math.inf
        self.replica_queue_len_cache.update(replica.replica_id, count)
        return count

    async def _forget_when_gone(self, replica: RunningReplica) -> None:
        while replica.replica_id in self._leaving:
            await self._probe_queue_lens([replica], backoff_index=4)  # which notices a death
            await asyncio.sleep(1)

    def _tell_proxy(self) -> None:
        proxy.known.running, proxy.known.leaving = len(self.curr_replicas) - len(self._leaving), len(self._leaving)


def _reported_room(replica: RunningReplica, jobs: tuple[str, ...]) -> float:
    room: dict[str, float] = (replica.routing_stats or _NO_REPORT)["room"]  # empty while it cannot serve
    return next((room[job] for job in jobs if job in room), max(room.values(), default=-math.inf))

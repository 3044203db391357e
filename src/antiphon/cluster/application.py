"""Binds the deployments, with the options that make Ray treat a call as a call."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import ray
from pydantic import ConfigDict, PositiveInt, TypeAdapter, ValidationError, with_config
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy, RequestRouterConfig

from antiphon.cluster.head_store import HeadStore
from antiphon.cluster.replica import Replica
from antiphon.core.errors import InputError
from antiphon.server.calls.agent_file import read_agent
from antiphon.server.errors import from_validation
from antiphon.server.settings import ServerSettings

_THREADS = 2
_DRAIN_S = 3600  # for a replica that leaves while the rest go on, unless the limit `drain_s` is set
_ALWAYS_ASKED = 1_000_000  # requests; Ray would queue those past its own limit, where a replica refuses them
_HEAD = {"node:__internal_head__": 0.001}
_QUIET = {"enable_access_log": False, "log_level": "WARNING"}  # each stream logs its own lines


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class ClusterSettings(ServerSettings):
    replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    max_streams: PositiveInt | None = None

    def check(self) -> None:
        super().check()
        if self.agent:
            read_agent(self.agent)
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise InputError(f"--max-replicas is {self.max_replicas}, which is less than --replicas")
        if self.device.startswith("cuda:"):
            raise InputError("Ray gives each replica its GPU: use --device cuda, and CUDA_VISIBLE_DEVICES to choose")


def from_config(args: Mapping[str, Any]) -> Any:
    """The keys may come from the environment, since Ray shows `args` to whoever reaches its dashboard."""
    keys = {
        name: os.environ.get(f"ANTIPHON_{name.upper()}") for name in ("api_key", "llm_api_key", "twilio_auth_token")
    }
    try:
        settings = TypeAdapter(ClusterSettings).validate_python({**keys, **args})
    except ValidationError as error:
        raise InputError(f"in the application's args, {from_validation(error)}") from None
    settings.check()
    settings.access().check_address(None)
    return bind(settings)


def bind(settings: ClusterSettings, log_level: str | None = None) -> Any:
    """Without a `log_level`, each replica takes its node's."""
    has_gpus = ray.is_initialized() and "GPU" in ray.cluster_resources()
    on_gpus = settings.device == "cuda" or (settings.device == "auto" and has_gpus)
    settings = replace(settings, device="cuda" if on_gpus else "cpu", threads=settings.threads or _THREADS)
    limits = settings.limits()
    head_store = serve.deployment(
        HeadStore,
        name="Commons",  # configs and running clusters know it by this
        max_ongoing_requests=_ALWAYS_ASKED,
        ray_actor_options={"num_cpus": 0, "resources": _HEAD},
        graceful_shutdown_wait_loop_s=0.2,
        logging_config=_QUIET,
    )
    replica = serve.deployment(
        serve.ingress()(Replica),
        **_how_many(settings),
        max_ongoing_requests=_ALWAYS_ASKED,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": int(on_gpus)},
        request_router_config=RequestRouterConfig(
            request_router_class="antiphon.cluster.router:RoomRouter", request_routing_stats_period_s=0.5
        ),
        graceful_shutdown_timeout_s=limits.drain_s if "drain_s" in limits.model_fields_set else _DRAIN_S,
        graceful_shutdown_wait_loop_s=0.5,
        health_check_period_s=2,
        health_check_timeout_s=15,
        max_constructor_retry_count=3,
        logging_config=_QUIET,
    )
    return replica.bind(settings, head_store.bind(settings.voices_dir), log_level)


def _how_many(settings: ClusterSettings) -> dict[str, Any]:
    if settings.max_replicas is None:
        return {"num_replicas": settings.replicas}
    return {
        "autoscaling_config": AutoscalingConfig(
            min_replicas=settings.replicas,
            max_replicas=settings.max_replicas,
            policy=AutoscalingPolicy(policy_function="antiphon.cluster.scaling:replicas_wanted"),
            metrics_interval_s=1,
            look_back_period_s=4,
            upscale_delay_s=2,
            downscale_delay_s=300,
        )
    }

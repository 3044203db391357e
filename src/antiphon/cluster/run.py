"""`antiphon serve` with --replicas or --ray-address: deploys the application, and takes it down when told to stop."""

import contextlib
import logging
import os
import re
import signal
import time
from dataclasses import replace

import ray
from ray import serve as ray_serve

from antiphon.cluster import application, proxy
from antiphon.cluster.application import ClusterSettings
from antiphon.core.cores import usable_cores
from antiphon.core.errors import InputError, ModelError
from antiphon.core.logs import LEVEL_VARIABLE
from antiphon.server.run import Tls, address_of, listen

log = logging.getLogger(__name__)

_NAME = "antiphon"
_GOODBYE_S = 3  # for replicas that have drained to be stopped
_OUR_ERROR = re.compile(r"antiphon\.core\.errors\.\w+: (.+)")


class _Terminated(BaseException):
    pass


def serve(settings: ClusterSettings, host: str, port: int, tls: Tls, ray_address: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # streams' lines look alike
    if ray_address:
        _join(ray_address, settings, port)
    else:
        with listen(host, port, settings.access()) as listener:  # only to check the address; Ray opens its own
            host, port = listener.getsockname()[:2]
        settings = _start_here(settings)
    signal.signal(signal.SIGTERM, _terminate)
    drain_s = 0.0
    try:
        _start_proxies(host, port, tls)
        log.info("listening on %s", address_of(host, port, tls))
        _deploy(settings)
        log.info("ready: %d replicas", settings.replicas)
        while True:
            time.sleep(3600)
    except _Terminated:
        drain_s = settings.limits().drain_s
    finally:
        with contextlib.suppress(_Terminated):  # a second one skips the wait
            _take_down(drain_s)
        ray.shutdown()


def _terminate(*_: object) -> None:
    raise _Terminated


def _join(ray_address: str, settings: ClusterSettings, port: int) -> None:
    settings.access().check_address(None)  # its proxies may be listening already, anywhere
    if not port:
        raise InputError("--ray-address needs a fixed --port, which every node then listens on")
    try:
        ray.init(ray_address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join Ray at {ray_address}: {error}") from None


def _start_here(settings: ClusterSettings) -> ClusterSettings:
    """Ray would wait for ever for a replica that has no place."""
    import torch

    most, gpus = (
        settings.max_replicas or settings.replicas,
        0 if settings.device == "cpu" else torch.cuda.device_count(),
    )
    if (gpus or settings.device == "cuda") and most > gpus:
        raise InputError(f"{most} replicas need a GPU each, and there are {gpus}; ask for fewer, or --device cpu")
    threads = settings.threads or usable_cores() // most
    if not threads:
        raise InputError(f"{most} replicas need a core each, and there are {usable_cores()}; or set --threads 1")
    for model in settings.models:
        settings.source(*model)  # downloads it once, with a progress bar
    ray.init(
        "local",
        num_cpus=most * threads,
        num_gpus=gpus,
        include_dashboard=False,
        logging_level=logging.WARNING,
    )
    return replace(settings, threads=threads)


def _start_proxies(host: str, port: int, tls: Tls) -> None:
    options: dict[str, object] = {"host": host, "port": port}
    if tls.certificate:
        files = tls.certificate.absolute(), (tls.key or tls.certificate).absolute()
        options |= {"ssl_certfile": str(files[0]), "ssl_keyfile": str(files[1])}
    try:
        ray_serve.start(
            "EveryNode",
            options,
            logging_config={"log_level": "WARNING", "enable_access_log": False},
            controller_options={"runtime_env": {"env_vars": proxy.VARIABLES}},
        )
    except Exception as error:  # Ray raises several kinds, from its own processes
        raise InputError(f"cannot start Ray Serve on {host}:{port}: {_last_line(error)}") from None


def _deploy(settings: ClusterSettings) -> None:
    try:
        ray_serve.run(application.bind(settings, os.environ.get(LEVEL_VARIABLE)), name=_NAME)
    except Exception as error:
        ours = _OUR_ERROR.findall(str(error))
        raise ModelError(ours[-1] if ours else f"the replicas did not start: {_last_line(error)}") from None


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]


def _take_down(drain_s: float) -> None:
    """On a cluster that goes on, replicas that still have calls after the wait go on draining."""
    deadline = time.monotonic() + drain_s + _GOODBYE_S
    with contextlib.suppress(Exception):  # Serve never started, or its cluster is gone
        ray_serve.delete(_NAME, _blocking=False)
        while _NAME in ray_serve.status().applications and time.monotonic() < deadline:
            time.sleep(0.2)

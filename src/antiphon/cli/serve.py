"""`antiphon serve`"""

import os
import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from antiphon.cli import flags
from antiphon.cli.flags import flag
from antiphon.core.errors import InputError
from antiphon.core.logs import Level, set_up_log


def _port(name: str, purpose: str) -> Any:
    return flag(f"{name}-port", f"{purpose} on this port. 0 takes any free one.", min=0, max=65535)


@flags.with_engine_flags(flags.CASCADE, "duplex", flags.LOADING, flags.CACHES, "encoder_weights encoder_positions")
def serve(
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, flag("port", "0 takes any free port.", min=0, max=65535)] = 8000,
    allow_slow: Annotated[
        bool, flag("allow-slow", "Admit live calls that this machine cannot keep in real time.")
    ] = False,
    max_streams: Annotated[
        int | None, flag("max-streams", "Admit at most this many live callers, however many would fit.", min=1)
    ] = None,
    api_key: Annotated[str | None, flag("api-key", "Clients must send it as a Bearer token.")] = None,
    allow_no_key: Annotated[bool, flag("allow-no-key", "Listen beyond loopback without a key.")] = False,
    allow_origin: Annotated[
        list[str] | None, flag("allow-origin", "Admit pages from this origin, such as https://example.org. Repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, flag("tls-cert", "Serve HTTPS with this PEM certificate chain.")] = None,
    tls_key: Annotated[
        Path | None, flag("tls-key", "The certificate's private key, if it is not in that file.")
    ] = None,
    limit: Annotated[
        list[str] | None, flag("limit", "Set a limit, such as idle_s=60. Repeatable.", metavar="NAME=VALUE")
    ] = None,
    agent: Annotated[Path | None, flag("agent", "A TOML file that says how calls are answered.")] = None,
    record: Annotated[Path | None, flag("record", "Keep each call's audio and transcript in this folder.")] = None,
    sip_port: Annotated[int | None, _port("sip", "Answer SIP calls")] = None,
    audiosocket_port: Annotated[int | None, _port("audiosocket", "Answer Asterisk's AudioSocket")] = None,
    wyoming_port: Annotated[int | None, _port("wyoming", "Serve Home Assistant")] = None,
    allow_address: Annotated[
        list[str] | None, flag("allow-address", "An IP address or range that may use those three ports. Repeatable.")
    ] = None,
    public_address: Annotated[
        str | None, flag("public-address", "Behind NAT, the IP address to which WebRTC and SIP send their audio.")
    ] = None,
    rtp_ports: Annotated[str, flag("rtp-ports", "The UDP ports for that audio, one for each call.")] = "40000-40999",
    public_url: Annotated[
        str | None, flag("public-url", "The server's address as a telephone provider sees it.")
    ] = None,
    twilio_auth_token: Annotated[
        str | None, flag("twilio-auth-token", "Admit requests that Twilio signed with it.")
    ] = None,
    replicas: Annotated[int | None, flag("replicas", "Run this many servers behind Ray Serve.", min=1)] = None,
    max_replicas: Annotated[
        int | None, flag("max-replicas", "Add replicas as calls need them, up to this.", min=1)
    ] = None,
    ray_address: Annotated[str | None, flag("ray-address", "Join this Ray cluster, in place of starting one.")] = None,
    log_level: Annotated[Level, flag("log-level", "The least that is logged.")] = "info",
    **config: Any,
) -> None:
    """Serve the models over HTTP and WebSocket. The model "none" switches a role off."""
    from antiphon.server import run
    from antiphon.server.network import Network
    from antiphon.server.ports import Ports
    from antiphon.server.service import Service
    from antiphon.server.settings import ServerSettings

    set_up_log(log_level)
    given: dict[str, Any] = config | {"allow_slow": allow_slow, "max_streams": max_streams, "api_key": api_key}
    given |= {"allow_no_key": allow_no_key, "allow_origin": tuple(allow_origin or ()), "limit": tuple(limit or ())}
    given |= {"agent": agent and agent.absolute(), "record": record and record.absolute()}
    given |= {"public_url": public_url, "twilio_auth_token": twilio_auth_token}
    numbers = {"sip": sip_port, "audiosocket": audiosocket_port, "wyoming": wyoming_port}
    settings, tls = ServerSettings(**given), run.Tls(tls_cert, tls_key)
    settings.check()
    access = settings.access()
    tls.check()
    if replicas or max_replicas or ray_address:
        if own := [name for name, number in numbers.items() if number is not None]:
            raise InputError(f"--{own[0]}-port does not work behind Ray, which carries only HTTP")
        if not (find_spec("ray") and find_spec("aiohttp_cors")):  # the second comes with Ray's own `serve` extra
            raise InputError("replicas need the ray extra: run pip install '.[ray]' in Antiphon's folder")
        if not ray_address:
            _keep_ray_private()
        from antiphon.cluster import run as cluster
        from antiphon.cluster.application import ClusterSettings

        clustered = ClusterSettings(**given, replicas=replicas or 1, max_replicas=max_replicas)
        clustered.check()
        return cluster.serve(clustered, host, port, tls, ray_address)
    with run.listen(host, port, access) as listener:
        network = Network(listener.getsockname()[0], allow_address or (), public_address, rtp_ports)
        with Ports(network, numbers, set(settings.names)) as ports:
            run.serve(listener, Service(settings), access, tls, ports)


def _keep_ray_private() -> None:
    """Before its import. Its ports run whatever they are sent, and one in each replica cannot be kept to loopback."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

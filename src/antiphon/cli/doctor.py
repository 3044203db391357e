"""`antiphon doctor`: what this machine has, which models will run live on it, and what to do about the others."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal

import huggingface_hub
from huggingface_hub import errors

from antiphon import registry
from antiphon.cli import flags
from antiphon.core.errors import ModelError
from antiphon.core.settings import ModelSettings

if TYPE_CHECKING:
    from antiphon.bench.forecast import Rates

Access = Literal["open", "gated", "refused", "unreachable"]

_FLAGSHIPS = "voxtral", "voxcpm2", "moshiko", "moshika", "personaplex"
_GATED = ("personaplex",)
_TIMEOUT_S = 5
_SURE_LOAD, _HOPELESS_LOAD = 0.7, 1.4  # between them an estimate cannot tell
_INSTEAD = {"asr": "whisper-base", "tts": "piper", "duplex": "the cascade"}


@flags.with_engine_flags("device threads")
def doctor(**config: Any) -> None:
    """Say what this machine has, and which models will run live on it. It downloads nothing."""
    from antiphon.bench import forecast
    from antiphon.kernels import backend, target
    from antiphon.kernels.cuda import devices, self_check
    from antiphon.verify import machine

    settings = ModelSettings(**config)
    with ThreadPoolExecutor(8) as pool:
        asked = {name: pool.submit(_access, name) for name in (registry.DEFAULTS["asr"], *_FLAGSHIPS)}
        threads, device = backend.start(settings.threads), devices.device_name(settings.device)
        backend.adopt_thread()
        print(*machine.described(threads), sep="\n")
    access = {name: answer.result() for name, answer in asked.items()}
    print(f"hub       {_hub(access[registry.DEFAULTS['asr']])}")
    rates = {}
    for own in dict.fromkeys(("cpu", device)):
        with target.using(self_check.find(own)):
            rates[own] = forecast.measure()
        print(f"speed     {own}: {rates[own].bytes_s / 1e9:.0f} GB/s and {rates[own].operations_s / 1e9:.0f} GOP/s")
    print(f"\n{'model':<24}{'live':<7}{'on':<13}{'GB':>5}{'load':>7}  what to do")
    for name in forecast.COSTS:
        own = "cpu" if name in forecast.ON_CPU else device
        with target.using(self_check.find(own)):
            row, advice = _row(name, own, rates[own])
        print(f"{row}  {'; '.join(filter(None, [advice, *_about_download(name, access.get(name))]))}".rstrip())
    print(
        "\nThe load is an estimate of the share of the device that one live stream needs. `antiphon bench` measures it."
    )


def _row(name: str, device: str, rates: "Rates") -> tuple[str, str]:
    """At the first setting that fits and surely keeps up, or else the one that comes nearest."""
    from antiphon.bench import forecast
    from antiphon.loading import memory

    default, *smaller = forecast.settings()
    costs = {own: forecast.COSTS[name](own) for own in ([default, *smaller] if name in _FLAGSHIPS else [default])}
    fitting = [own for own, cost in costs.items() if cost.needs.least_bytes <= memory.free_bytes()]
    loads = {own: costs[own].load(rates) for own in fitting}
    best = next((own for limit in (_SURE_LOAD, _HOPELESS_LOAD) for own in fitting if loads[own] <= limit), None)
    shown = best or (fitting[0] if fitting else [*costs][-1])
    load, instead = costs[shown].load(rates), _INSTEAD.get(registry.SHORT_NAMES[name][0])
    instead = f", or {instead}" if instead and instead != name else ""
    given = "" if shown == default else f"--weights {shown.weights}{' --kv int8' if shown.kv else ''}"
    if not fitting:
        live, advice = "no", f"it does not fit: free some memory{instead and instead.replace('or', 'or use')}"
    elif not best:
        faster = "a GPU" if device == "cpu" and name not in forecast.ON_CPU else "a faster machine"
        live, advice = "no", f"files work{given and f' with {given}'}; for calls use {faster}{instead}"
    elif load > _SURE_LOAD:
        synthetic = "--synthetic" * (name in _FLAGSHIPS)
        live, advice = "maybe", " ".join(filter(None, ["measure it: antiphon bench", name, synthetic, given]))
    else:
        live, advice = "yes", given and f"give {given}"
    where = f"{device} {'f32' if name in forecast.ON_CPU else shown.weights}"
    return f"{name:<24}{live:<7}{where:<13}{costs[shown].needs.least_bytes / 1e9:>5.1f}{load:>7.2f}", advice


def _access(name: str) -> Access:
    url = huggingface_hub.hf_hub_url(registry.SHORT_NAMES[name][1], "model.safetensors")
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_S)
    except errors.GatedRepoError:
        return "gated"
    except errors.HfHubHTTPError:
        return "refused"
    except Exception:  # from the hub's client or its HTTP library
        return "unreachable"
    return "open"


def _hub(access: Access) -> str:
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return "not asked, since HF_HUB_OFFLINE is set; only folders and downloaded models load"
    if access == "open":
        return f"reachable, {'with' if huggingface_hub.get_token() else 'without'} a token"
    return f"{access}; check the network, HF_ENDPOINT and HF_TOKEN, or give models as folders"


def _about_download(name: str, access: Access | None) -> Iterator[str]:
    if name not in _FLAGSHIPS or access == "open":
        return
    try:
        registry.locate(name, download=False)
    except ModelError:
        if access == "gated" or name in _GATED:
            yield f"accept its licence at https://huggingface.co/{registry.SHORT_NAMES[name][1]}, and set HF_TOKEN"
        elif access == "refused":
            yield "the hub refuses it, so give a folder"

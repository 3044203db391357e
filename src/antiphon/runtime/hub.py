"""Downloads from the Hugging Face hub, with its progress bars. A complete copy in the cache needs no network."""

import fnmatch
import json
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from antiphon.core.errors import ModelError

_SMALL_FILES = [
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *("tokenizer_*.model", "tokenizer-*.safetensors", "mimi*", "voices.tgz"),  # Kyutai's layout
    *("tekken.json", "params.json", "audiovae.*"),
]
_INDEX = "model.safetensors.index.json"
_MISTRAL_WEIGHTS = "consolidated.safetensors"


def fetch_files(repo: str, names: list[str], download: bool) -> Path:
    """The path of the last of the files."""
    return [_cached(repo, name) or _download(repo, name, download) for name in names][-1]


def fetch_checkpoint(repo: str, download: bool) -> Path:
    """The folder of a model, without the other formats that its repo may hold."""
    weights = _cached(repo, "model.safetensors") or _cached(repo, _INDEX) or _cached(repo, _MISTRAL_WEIGHTS)
    if weights and _has_weights(weights.parent) and any(weights.parent.glob("t[oe]k*")):  # tokenizer or tekken
        return weights.parent
    _check_allowed(repo, download)
    try:
        names = huggingface_hub.list_repo_files(repo)
        # The weights come last, so that a folder which has them is whole.
        folder = _download_matching(
            repo, names, [*_SMALL_FILES, _INDEX, "model.safetensors", "model-*-of-*.safetensors"]
        )
        if folder and not _has_weights(folder) and (folder / "tekken.json").exists():
            _download_matching(repo, names, [_MISTRAL_WEIGHTS], folder)
    except Exception as error:  # from the hub's client, its HTTP library or the disk
        raise _explained(repo, error) from None
    if folder is None:
        raise ModelError(f"{repo} holds neither a config nor safetensors weights")
    return folder


def _download_matching(repo: str, names: list[str], patterns: list[str], folder: Path | None = None) -> Path | None:
    """All from the first file's commit. `snapshot_download` asks for the newest, which a mirror may not hold yet."""
    for name in (name for pattern in patterns for name in fnmatch.filter(names, pattern) if "/" not in name):
        folder = Path(huggingface_hub.hf_hub_download(repo, name, revision=folder.name if folder else None)).parent
    return folder


def _has_weights(folder: Path) -> bool:
    if (folder / _INDEX).exists():
        return all(
            (folder / shard).exists() for shard in json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
        )
    # Mistral's own layout is read only for Voxtral, whose tokenizer is Tekken.
    return (folder / "model.safetensors").exists() or all(
        (folder / name).exists() for name in (_MISTRAL_WEIGHTS, "tekken.json")
    )


def _cached(repo: str, name: str) -> Path | None:
    try:
        path = huggingface_hub.try_to_load_from_cache(repo, name)
    except errors.HFValidationError:
        raise ModelError(f"{repo!r} is neither an existing folder nor a valid hub id") from None
    return Path(path) if isinstance(path, str) else None


def _download(repo: str, name: str, download: bool) -> Path:
    _check_allowed(repo, download)
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name))
    except Exception as error:
        raise _explained(f"{repo}/{name}", error) from None


def _check_allowed(repo: str, download: bool) -> None:
    if not download:
        raise ModelError(f"{repo} has not been downloaded")


def _explained(what: str, error: Exception) -> ModelError:
    if isinstance(error, errors.GatedRepoError):
        why = "it is gated; accept its terms on huggingface.co and set HF_TOKEN"
    elif isinstance(error, errors.RepositoryNotFoundError | errors.RemoteEntryNotFoundError):
        why = "it is neither a folder here nor a model on the hub; check the name, or set HF_TOKEN if it is private"
    elif isinstance(error, OSError) and error.strerror:
        why = error.strerror
    else:
        why = "the hub is unreachable or refused; check the name and the network, or give a folder that holds the model"
    return ModelError(f"cannot download {what}: {why}")

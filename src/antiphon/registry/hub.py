"""Downloads from the Hugging Face hub, with its progress bars. A complete copy in the cache needs no network."""

import contextlib
import fnmatch
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from antiphon.core.errors import ModelError

# Enough to tell the family, the role and the memory.
_DESCRIPTIONS = [
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *("tokenizer_*.model", "mimi*.json", "tekken.json", "params.json"),
]
_TOKENIZER_PARTS = ["vocab.json", "added_tokens.json", "merges.txt"]
_TOKENIZERS = ("tokenizer.json", "merges.txt", "tokenizer_*.model", "tekken.json")
_MISTRAL_WEIGHTS = "consolidated.safetensors"
_WEIGHTS = ("model.safetensors", _MISTRAL_WEIGHTS, "pytorch_model.bin")  # the first that a repo has is taken


def fetch_files(repo: str, names: list[str], download: bool) -> Path:
    """The path of the last of the files."""
    return [_cached(repo, name) or _download(repo, name, download) for name in names][-1]


def fetch_checkpoint(repo: str, download: bool, approve: Callable[[Path], Sequence[str]] = lambda _: ()) -> Path:
    """The folder of a model, without the other formats that its repo may hold.

    `approve` is shown the folder before any weights are downloaded, and raises or names other files that are needed.
    """
    found = (_cached(repo, name) for weights in _WEIGHTS for name in (weights, _index(weights)))
    if (cached := next(filter(None, found), None)) and _is_whole(cached.parent):
        return cached.parent
    _check_allowed(repo, download)
    with _explaining(repo):
        names = huggingface_hub.list_repo_files(repo)
        folder = _download_matching(repo, names, _DESCRIPTIONS + _TOKENIZER_PARTS * ("tokenizer.json" not in names))
    weights = _weights_among(names)
    if folder is None or weights is None:
        raise ModelError(f"{repo} has no config, or no weights in a known format ({', '.join(_WEIGHTS)})")
    companions = approve(folder)
    with _explaining(repo):  # the weights come last, so that a folder which has them is whole
        _download_matching(
            repo, names, [*companions, _index(weights), weights, weights.replace(".", "-*-of-*.")], folder
        )
    return folder


def cached_files() -> dict[str, list[Path]]:
    """By repo."""
    try:
        repos = huggingface_hub.scan_cache_dir().repos
    except errors.CacheNotFound:
        return {}
    return {
        repo.repo_id: sorted(file.file_path for revision in repo.revisions for file in revision.files)
        for repo in sorted(repos, key=lambda repo: repo.repo_id)
    }


def _download_matching(repo: str, names: list[str], patterns: list[str], folder: Path | None = None) -> Path | None:
    """All from the first file's commit. `snapshot_download` asks for the newest, which a mirror may not hold yet."""
    for name in (name for pattern in patterns for name in fnmatch.filter(names, pattern) if "/" not in name):
        folder = Path(huggingface_hub.hf_hub_download(repo, name, revision=folder.name if folder else None)).parent
    return folder


def _index(weights: str) -> str:
    return f"{weights}.index.json"


def _weights_among(names: list[str]) -> str | None:
    """Mistral's own layout is read only for Voxtral, whose tokenizer is Tekken."""
    usable = (weights for weights in _WEIGHTS if weights != _MISTRAL_WEIGHTS or "tekken.json" in names)
    return next((weights for weights in usable if weights in names or _index(weights) in names), None)


def _is_whole(folder: Path) -> bool:
    names = [file.name for file in folder.iterdir()]
    if not (weights := _weights_among(names)) or not any(fnmatch.filter(names, own) for own in _TOKENIZERS):
        return False
    return weights in names or {*json.loads((folder / _index(weights)).read_bytes())["weight_map"].values()} <= {*names}


def _cached(repo: str, name: str) -> Path | None:
    try:
        path = huggingface_hub.try_to_load_from_cache(repo, name)
    except errors.HFValidationError:
        raise ModelError(f"{repo!r} is neither an existing folder nor a valid hub id") from None
    return Path(path) if isinstance(path, str) else None


def _download(repo: str, name: str, download: bool) -> Path:
    _check_allowed(repo, download)
    with _explaining(f"{repo}/{name}"):
        return Path(huggingface_hub.hf_hub_download(repo, name))


def _check_allowed(repo: str, download: bool) -> None:
    if not download:
        raise ModelError(f"{repo} has not been downloaded")


@contextlib.contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # from the hub's client, its HTTP library or the disk
        raise _explained(what, error) from None


def _explained(what: str, error: Exception) -> ModelError:
    if isinstance(error, errors.GatedRepoError):
        page = f"https://huggingface.co/{'/'.join(what.split('/')[:2])}"
        why = f"it is gated; accept its licence at {page}, then run `hf auth login` or set HF_TOKEN"
    elif isinstance(error, errors.RepositoryNotFoundError | errors.RemoteEntryNotFoundError):
        why = "it is neither a folder here nor a model on the hub; check the name, or set HF_TOKEN if it is private"
    elif isinstance(error, OSError) and error.strerror:
        why = error.strerror
    else:
        why = "the hub is unreachable or refused; check the name and the network, or give a folder that holds the model"
    return ModelError(f"cannot download {what}: {why}")

from functools import partial
from pathlib import Path

from antiphon.core.family import Family, config_in, model_type_in

_family = partial(
    Family,
    role="duplex",
    constructor="moshi.model:Moshi",
    companions=("tokenizer-*.safetensors", "mimi*", "voices.tgz"),
    builds_on=("mimi",),
)


def _is_moshi(path: Path) -> bool:
    """Kyutai's other models count too, so that the loader can say why they do not fit."""
    return "dep_q" in config_in(path) or any(path.glob("tokenizer_*.model"))


_NAMES = {name: f"kyutai/{name}-pytorch-bf16" for name in ("moshiko", "moshika")}
FAMILIES = [
    _family(
        "personaplex", recognises=model_type_in("personaplex"), short_names={"personaplex": "nvidia/personaplex-7b-v1"}
    ),
    _family("moshi", recognises=_is_moshi, short_names=_NAMES),
]

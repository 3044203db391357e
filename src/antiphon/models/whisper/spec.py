from antiphon.core.family import Family, model_type_in

_SIZES = "tiny tiny.en base base.en small small.en medium medium.en large-v2 large-v3 large-v3-turbo"
_NAMES = {f"whisper-{size}": f"openai/whisper-{size}" for size in _SIZES.split()}

FAMILIES = [Family("whisper", "asr", "whisper.model:Whisper", model_type_in("whisper"), _NAMES, ("weights",))]

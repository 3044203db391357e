"""The flat settings of Realtime's beta, which older clients still send, under the names that replaced them."""

from typing import Any

from antiphon.server.errors import RequestError

_MOVED = {
    "input_audio_format": ("audio", "input", "format"),
    "input_audio_transcription": ("audio", "input", "transcription"),
    "turn_detection": ("audio", "input", "turn_detection"),
    "output_audio_format": ("audio", "output", "format"),
    "voice": ("audio", "output", "voice"),
    "speed": ("audio", "output", "speed"),
    "modalities": ("output_modalities",),
    "max_response_output_tokens": ("max_output_tokens",),
}
_FORMATS = {
    "pcm16": {"type": "audio/pcm", "rate": 24_000},
    "g711_ulaw": {"type": "audio/pcmu"},
    "g711_alaw": {"type": "audio/pcma"},
}


def renamed(settings: Any) -> Any:
    """Where a setting is given under both names, the new one holds."""
    if not isinstance(settings, dict):
        return settings
    current = {name: value for name, value in settings.items() if name not in _MOVED}
    for name in _MOVED.keys() & settings.keys():
        current = _with_default(current, _MOVED[name], _converted(name, settings[name]))
    return current


def _converted(name: str, value: Any) -> Any:
    if name.endswith("_format") and value is not None:
        if not isinstance(value, str) or value not in _FORMATS:
            raise RequestError(f"{name} must be one of {', '.join(_FORMATS)}", param=name)
        return _FORMATS[value]
    if name == "modalities" and isinstance(value, list) and "audio" in value:
        return ["audio"]  # which now implies its transcript
    if name == "turn_detection" and isinstance(value, dict):
        return {"type": "server_vad"} | value
    return value


def _with_default(settings: Any, path: tuple[str, ...], value: Any) -> Any:
    if not isinstance(settings, dict):
        return settings  # validation will refuse it
    key, rest = path[0], path[1:]
    return settings | {key: _with_default(settings.get(key) or {}, rest, value) if rest else settings.get(key, value)}

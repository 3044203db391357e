"""Every error that Antiphon raises on purpose. Each message names the cause and, where there is one, the remedy."""


class AntiphonError(Exception):
    """The base of all Antiphon's errors."""


class InputError(AntiphonError, ValueError):
    """The caller's audio, text or settings cannot be used."""


class ModelError(AntiphonError):
    """A model could not be found, loaded or run."""


class BusyError(AntiphonError):
    """There is no room for another stream right now."""


class AudioWarning(UserWarning):
    """The result may be incomplete: a recording was damaged, or a model gave a `Notice`."""


def as_antiphon_error(error: Exception) -> AntiphonError:
    """An error that is safe to show to a caller and to send between processes."""
    return error if isinstance(error, AntiphonError) else ModelError(f"{type(error).__name__}: {error}")

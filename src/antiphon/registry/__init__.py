"""From a short name, a hub id or a folder to a model's files, its family and the loaded model."""

from antiphon.registry.families import DEFAULTS, FAMILIES, JOBS, SHORT_NAMES
from antiphon.registry.files import locate
from antiphon.registry.loader import Located, load

__all__ = ["DEFAULTS", "FAMILIES", "JOBS", "SHORT_NAMES", "Located", "load", "locate"]

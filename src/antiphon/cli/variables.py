"""Mistakes in the ANTIPHON_* variables, which nobody sees on the command line."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from antiphon.core.folders import CACHE_VARIABLE, TURN_MODEL_VARIABLE

_PREFIX = "ANTIPHON_"
_WITHOUT_FLAGS = {CACHE_VARIABLE, TURN_MODEL_VARIABLE, "ANTIPHON_KERNELS", "ANTIPHON_URL"}  # the URL: examples


def warnings_about_unknown(root: Any) -> Iterator[str]:
    """root: the command that holds all the others"""
    known = {name.removeprefix(_PREFIX) for name in {*_variables(root), *_WITHOUT_FLAGS}}
    for name in sorted(name for name in os.environ if name.upper().startswith(_PREFIX)):
        if name.removeprefix(_PREFIX) not in known:
            nearest = nearest_to(name.upper().removeprefix(_PREFIX), known)
            yield f"the variable {name} is not known and has no effect; did you mean {_PREFIX}{nearest}?"


def nearest_to(wrong: str, known: Iterable[str]) -> str:
    """The letters count in any order too, since two that were swapped is the commonest slip."""

    def likeness(name: str) -> float:
        matcher = difflib.SequenceMatcher(None, wrong, name)
        return matcher.ratio() + matcher.quick_ratio() + (sorted(wrong) == sorted(name))

    return max(sorted(known), key=likeness)


def with_their_names(message: str, root: Any, arguments: Sequence[str]) -> str:
    """Names each variable that stood in for a flag, if the message speaks of that flag or of its value."""
    command, given = root, {argument.partition("=")[0] for argument in arguments}
    for argument in arguments:
        command = getattr(command, "commands", {}).get(argument, command)
    for flag in command.params:
        value = os.environ.get(flag.envvar or "", "")
        if value and flag.envvar not in message and given.isdisjoint(flag.opts):
            signs = "|".join(map(re.escape, [flag.opts[0], flag.opts[0].removeprefix("--"), value]))
            if re.search(rf"(?<![\w-])(?:{signs})(?![\w-])", message):
                message += f" ({flag.opts[0]} was set by the variable {flag.envvar})"
    return message


def _variables(command: Any) -> Iterator[str]:
    yield from (flag.envvar for flag in command.params if flag.envvar)
    for part in getattr(command, "commands", {}).values():
        yield from _variables(part)

"""Offers a plain Python function to a chat model, as a tool."""

import asyncio
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from antiphon.agent.tools import ToolError
from antiphon.core.errors import InputError
from antiphon.core.inputs import Tools
from antiphon.library.threads import in_thread

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what chat endpoints take


class _Untitled(GenerateJsonSchema):
    """A title only repeats the name, in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Function:
    """The chat model is told its name, its docstring and its parameters' types."""

    def __init__(self, function: Callable[..., object]) -> None:
        original = function.func if isinstance(function, functools.partial) else function
        self.name, self._function = getattr(original, "__name__", type(original).__name__), function
        if not callable(function) or not _NAME.fullmatch(self.name):
            raise InputError(
                f"a tool is a function with a name of up to 64 ASCII letters, digits or _, not {function!r}"
            )
        try:
            self._arguments = _arguments_of(function)
            schema = self._arguments.model_json_schema(schema_generator=_Untitled)
        except (NameError, ValueError, PydanticUserError) as error:
            cause = str(error).splitlines()[0].partition(". ")[0]
            raise InputError(f"the parameters of the tool {self.name} cannot be written as JSON: {cause}") from None
        del schema["title"]
        self.description = {"name": self.name, "description": inspect.getdoc(original) or "", "parameters": schema}

    async def __call__(self, arguments: dict[str, Any]) -> str:
        try:
            given = self._arguments.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:8])
            raise ToolError(f"the arguments are wrong. {'; '.join(faults)}") from None
        named = {str(field.alias): getattr(given, key) for key, field in self._arguments.model_fields.items()}
        call = functools.partial(self._function, **named)
        try:
            is_async = inspect.iscoroutinefunction(call)
            result = call() if is_async else await asyncio.wrap_future(in_thread(call, "antiphon-tool"))
            result = await result if inspect.isawaitable(result) else result
            return "" if result is None else result if isinstance(result, str) else _as_json(result)
        except (Exception, SystemExit) as error:  # the second would stop an event loop that other calls share
            raise ToolError(f"{type(error).__name__}: {str(error)[:500]}") from error


def functions_of(tools: Iterable[Callable[..., object]]) -> dict[str, Function]:
    if not isinstance(tools, Iterable):
        raise InputError("tools must be a list of functions")
    functions: dict[str, Function] = {}
    for function in map(Function, tools):
        if functions.setdefault(function.name, function) is not function:
            raise InputError(f"there are two tools named {function.name}")
    return functions


def offered(functions: dict[str, Function]) -> Tools:
    return Tools(tuple(function.description for function in functions.values()))


def _arguments_of(function: Callable[..., object]) -> type[BaseModel]:
    """Its fields are numbered, since a parameter may have a name that pydantic keeps for itself."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}  # not the chat model's to change
    fields: dict[str, Any] = {}
    for place, own in enumerate(inspect.signature(function, eval_str=True).parameters.values()):
        if own.kind is own.POSITIONAL_ONLY:
            raise ValueError(f"{own.name} cannot be passed by name")
        if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD) and own.name not in fixed:
            kind = Any if own.annotation is own.empty else own.annotation
            default = ... if own.default is own.empty else own.default
            fields[f"argument_{place}"] = Annotated[kind, Field(alias=own.name)], default
    return create_model("Arguments", __config__=ConfigDict(coerce_numbers_to_str=True), **fields)


def _as_json(result: object) -> str:
    return to_json(result, fallback=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)).decode()

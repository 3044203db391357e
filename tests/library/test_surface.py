"""What programs may rely on. A line of surface.txt never changes or goes, and a new one is added on purpose."""

import dataclasses
import inspect
from pathlib import Path

import typer
from fastapi.routing import iter_route_contexts

import antiphon
from antiphon import cluster
from antiphon.cli.main import app
from antiphon.server.app import create_app
from antiphon.server.auth.access import Access

MADE_BY_USERS = {"Connection", "Engine", "Sampling"}


def call_lines(name, function):
    yield f"{name}()"
    parameters = [own for own in inspect.signature(function).parameters.values() if own.name not in ("self", "cls")]
    for place, own in enumerate(parameters):
        where = "by keyword" if own.kind is own.KEYWORD_ONLY else f"at {place}"
        yield f"{name}({own.name}) {where}{', required' * (own.default is own.empty)}"


def class_lines(name, kind):
    yield from (f"{name} is a {base.__name__}" for base in kind.__bases__ if base is not object)
    if name in MADE_BY_USERS:
        yield from call_lines(name, kind)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*fields, *vars(kind)}:
        is_protocol = member in ("__enter__", "__iter__", "__aenter__", "__aiter__")
        if is_protocol or not member.startswith("_"):
            value = getattr(kind, member, None)
            yield from call_lines(f"{name}.{member}", value) if inspect.isroutine(value) else [f"{name}.{member}"]


def command_lines(name, command):
    yield name
    for place, own in enumerate(own for own in command.params if own.param_type_name == "argument"):
        yield f"{name} argument {place}{', required' * own.required}"
    for own in (own for own in command.params if own.param_type_name == "option"):
        yield from (f"{name} {flag}{', required' * own.required}" for flag in own.opts + own.secondary_opts)
        yield from [f"{name} ${own.envvar}"] if own.envvar else []
    for word, part in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {word}", part)


def surface():
    for name in antiphon.__all__:
        yield name
        yield from class_lines(name, getattr(antiphon, name))
    for function in (cluster.app, cluster.middlewares):
        yield from call_lines(f"cluster.{function.__name__}", function)
    yield from command_lines("antiphon", typer.main.get_command(app))
    for route in iter_route_contexts(create_app(None, Access()).routes):
        yield from (f"{method} {route.path}" for method in route.methods or ["WEBSOCKET"])


def test_the_public_surface_is_the_promised_one():
    promised, offered = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())
    assert not promised - offered, "programs may rely on these"
    assert not offered - promised, "make these private, or promise them in surface.txt"

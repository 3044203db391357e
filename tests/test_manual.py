"""The manual's examples run, and its links lead somewhere.

Blocks of `python` and `sh` are run in order, page by page. A `console` block needs too much time or hardware, so only
its `antiphon` commands are parsed.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support.endpoint import KEY, ScriptedEndpoint

import antiphon
from antiphon.cli.main import app, main
from antiphon.server.routes import ROUTES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [(language, code) for language, code in _BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def route_table():
    rows = ["| Method | Path | What it does | Credentials |", "|---|---|---|---|"]
    for route in ROUTES:
        query = "".join(f"?{name}={values[0] if values else 'ID'}" for name, values in route.when.items())
        rows.append(
            f"| {route.method} | `{route.path.replace(':path', '')}{query}` | {route.purpose} | {route.credentials} |"
        )
    return "\n".join(rows)


def test_the_table_of_routes_is_the_servers():
    assert f"\n\n{route_table()}\n\n" in (ROOT / "docs/reference/routes.md").read_text(), (
        f"paste this:\n{route_table()}"
    )


@each(PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], link


@each(PAGES)
def test_every_source_file_that_is_named_exists(page):
    for name in re.findall(r"`(\w+/[\w/]+\.(?:py|txt))`", prose(page)):
        assert (ROOT / name).exists() or (ROOT / "src/antiphon" / name).exists(), name


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert [page for page in PAGES[2:] if f"({os.path.relpath(page, index.parent)})" not in index.read_text()] == [
        index
    ]


@each([page for page in PAGES if blocks(page, "console")])
def test_commands_that_are_not_run_still_parse(page, tmp_path):
    (config := tmp_path / "antiphon.toml").write_text(
        "".join(code for _, code in blocks(page, "toml") if "--config" in page.read_text())
    )
    commands = typer.main.get_command(app).commands
    for _, code in blocks(page, "console"):
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "antiphon":
                commands[words[0]].make_context(
                    words[0], [str(config) if own.endswith(config.name) else own for own in words[1:]]
                )
            elif program == "make":
                script = ROOT / "tests/load" / f"{words[0].removeprefix('load-').replace('-', '_')}.py"
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text() or script.exists()


@pytest.fixture(scope="module")
def stand_ins(server, voxtral, voxcpm, personaplex):
    """For the addresses, and for the models that are too large."""
    with ScriptedEndpoint() as endpoint:
        models = {"voxtral": voxtral, "voxcpm2": voxcpm, "personaplex": personaplex}
        yield {
            "127.0.0.1:8000": server.url.removeprefix("http://"),
            'llm="http://127.0.0.1:8080/v1"': f'llm="{endpoint.url}", llm_api_key="{KEY}"',
            "http://127.0.0.1:8080/v1": f"{endpoint.url} --llm-api-key {KEY}",
            **{f"--model {name}": f"--model {folder}" for name, folder in models.items()},
        }


def run_command(line, monkeypatch):
    if not line.startswith("antiphon "):
        return subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)
    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
    with pytest.raises(SystemExit) as ended:  # in this process, which has imported torch already
        main()
    assert not ended.value.code, line


@pytest.mark.slow
@each([page for page in PAGES if blocks(page, "python", "sh")])
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr("antiphon.cli.console.set_up", lambda: None)
    monkeypatch.setitem(antiphon.Engine.__init__.__kwdefaults__, "allow_slow", True)  # other tests share the cores
    for language, code in blocks(page, "python", "sh"):
        for written, real in stand_ins.items():
            code = code.replace(written, real)
        if language == "python":
            exec(code, {})
            assert capfd.readouterr().out.strip() or "print(" not in code
        else:
            for line in code.splitlines():
                run_command(line, monkeypatch)
            capfd.readouterr()

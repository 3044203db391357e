import re
from pathlib import Path

import pytest

from antiphon.core.errors import InputError
from antiphon.server.calls.agent_file import read_agent
from antiphon.server.protocols.openai.realtime.settings import Settings

TOOL = '[[tools]]\nname = "look_up"\nurl = "http://127.0.0.1:1/"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "agent.toml").write_bytes(text.encode(encoding))
        return read_agent(tmp_path / "agent.toml")

    return read


def test_a_file_becomes_a_sessions_settings(read):
    agent = read('instructions = "Be brief."\nlanguage = "fr"\nkeywords = ["Zoë"]\n[turn_detection]\neagerness = "low"')
    settings = agent.applied_to(Settings(type="realtime"))
    heard = settings.asr()
    assert (settings.instructions, heard.language, heard.keywords, heard.eagerness) == (
        "Be brief.",
        "fr",
        ("Zoë",),
        "low",
    )
    by_silence = read('[turn_detection]\ntype = "server_vad"\nsilence_duration_ms = 900')
    assert by_silence.applied_to(settings).asr().turn_silence_ms == 900


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same(read, encoding):
    text = f'greeting = """Grüß\nGott"""\n{TOOL}'
    assert read(text.replace("\n", "\r\n"), encoding) == read(text)


def test_a_tools_key_comes_from_a_variable_and_its_schema_may_be_json(read, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "s3")
    agent = read(TOOL + """headers = { Authorization = "Bearer ${SHOP_KEY}" }\nparameters = '{"type": "object"}'""")
    assert (agent.tools[0].headers, agent.tools[0].parameters) == ({"Authorization": "Bearer s3"}, {"type": "object"})
    assert [tool.name for tool in agent.functions] == ["look_up", "end_call"]
    assert not read("end_call = false").functions


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('greting = "Hi"', "greting: there is no such setting"),
        ("\ngreeting = Hi", "line 2"),
        ("greeting = 3", "greeting: .*string"),
        ("[turn_detection]\nsilence_duration_ms = 900", "silence_duration_ms: there is no such setting"),
        ('[turn_detection]\ntype = "server_vad"\nthreshold = 2', "threshold"),
        (TOOL + 'voice = "alloy"', r"tools\.0\.voice"),
        (TOOL + TOOL, "two tools named look_up"),
        (TOOL.replace("look_up", "end_call"), "two tools named end_call"),
        (TOOL.replace("http:", "file:"), "url: it must be an address"),
        (TOOL + "timeout_s = 0", "timeout_s"),
        (TOOL + "parameters = '{'", "parameters"),
        (TOOL + "parameters = { default = 2026-01-01 }", "parameters"),
        (TOOL + 'headers = { Key = "${NOT_SET_ANYWHERE}" }', "NOT_SET_ANYWHERE is not set"),
        (TOOL + 'headers = { Key = "a\\nb" }', "printable"),
        ("#" * (1 << 20) + "\n", "larger than the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(InputError, match=f"in --agent .*agent.toml, .*{cause}"):
        read(text)


def test_the_manuals_agents_are_valid(read, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "s3")
    pages = (Path(__file__).parents[3] / "docs").rglob("*.md")
    files = [code for page in pages for code in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    agents = [read(code) for code in files if "instructions" in code or "[[tools]]" in code]
    assert any(agent.tools for agent in agents)

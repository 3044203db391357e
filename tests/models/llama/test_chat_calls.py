"""Function calls with a local chat model. The templates are written here, in the three published styles."""

import json
import shutil

import pytest
import transformers
from support.driver import Driver
from support.endpoint import WEATHER
from support.sound import only

from antiphon import TextDelta, registry
from antiphon.core.events import OutputEnded, Refused, ToolCall
from antiphon.core.inputs import Chat, ChatOptions, Message, Tools
from antiphon.core.settings import ModelSettings
from antiphon.loading.checkpoint import read_tokenizer
from antiphon.models.llama.template import ChatTemplate

TEMPLATE = (
    "{% if tools %}<|im_start|>system\nFunctions: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}CALL{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)
STYLES = {
    '<tool_call>\n{"name": "': "<tool_call>\n{{ call.function | tojson }}\n</tool_call>",
    '[TOOL_CALLS] [{"name": "': "[TOOL_CALLS] [{{ call.function | tojson }}]",
    '{"name": "': '{"name": "{{ call.function.name }}", "parameters": {{ call.function.arguments | tojson }}}',
}
FUNCTION = {key: WEATHER[key] for key in ("name", "description", "parameters")}
TOOLS = Tools((FUNCTION, FUNCTION | {"name": "get_time"}))
CALL = ToolCall("call_1", "get_weather", '{"city": "Rome"}')
ANSWERED = Message("user", "Weather in Rome?"), Message("assistant", "", CALL), Message("tool", "Sunny", CALL)
WRITTEN = '{"name": "get_weather", "arguments": {"city": "Paris"}}'


def with_template(folder, style):
    """SmolLM2's weights and tokenizer."""
    for file in registry.locate("smollm2").path.iterdir():
        (folder / file.name).symlink_to(file) if file.suffix == ".safetensors" else shutil.copy(file, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("CALL", style))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_template(tmp_path_factory.mktemp("tools"), next(iter(STYLES.values())))


@pytest.fixture(scope="module")
def model(folder):
    return registry.load(registry.locate(str(folder)), ModelSettings())


def test_tools_calls_and_results_are_rendered_as_transformers_renders_them(folder, model):
    function = {"name": CALL.name, "arguments": json.loads(CALL.arguments)}
    messages = [{"role": message.role, "content": message.content} for message in ANSWERED]
    messages[1]["tool_calls"] = [{"type": "function", "function": function}]
    expected = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, tools=TOOLS.describe())
    assert model.template.encode(ANSWERED, 1000, TOOLS) == expected["input_ids"]


@pytest.mark.parametrize("opening", STYLES)
def test_a_required_call_is_begun_in_the_templates_own_style(tmp_path, opening):
    template, required = ChatTemplate(with_template(tmp_path, STYLES[opening])), Tools(TOOLS.functions, "required")
    assert template.decode(template.encode(ANSWERED[:1], 1000, required)).endswith(f"assistant\n{opening}")


def test_the_model_makes_a_required_call(model):
    driver = Driver(model)
    stream = driver.open(ChatOptions())
    messages = *ANSWERED, Message("assistant", "It is sunny."), Message("user", "Weather in Paris?")
    driver.push(stream, Chat(messages, 60, Tools((FUNCTION,), "required")))
    driver.run()
    made, _ = driver.events(stream)
    assert (made.name, json.loads(made.arguments)) == ("get_weather", {"city": "Paris"})


@pytest.mark.parametrize(
    ("written", "spoken", "calls", "ending"),
    [
        (
            f"Let me see.<tool_call>\n{WRITTEN}\n</tool_call><tool_call>{WRITTEN}</tool_call>",
            "Let me see.",
            2,
            OutputEnded,
        ),
        (f"[{WRITTEN}]", "", 1, OutputEnded),
        (WRITTEN.replace("arguments", "parameters"), "", 1, OutputEnded),
        ("If a < b, the set {a} is [small] <", "If a < b, the set {a} is [small] <", 0, OutputEnded),
        ('<tool_call>{"name": "get_weather", "arguments": {', "", 0, Refused),
        (WRITTEN.replace("get_weather", "launch"), "", 0, Refused),
    ],
)
def test_calls_are_read_from_the_tokens_and_never_spoken(folder, model, written, spoken, calls, ending):
    stream = model.open(0, ChatOptions())
    stream.push(Chat(ANSWERED[:1], 200, TOOLS), 0)
    stream.begin_turn()
    tokens = [*read_tokenizer(folder).encode(written).ids, min(model.template.stop_tokens)]
    events = [event for token in tokens for event in stream.record(token)]
    assert "".join(event.text for event in only(TextDelta, events)) == spoken
    assert [json.loads(made.arguments) for made in only(ToolCall, events)] == [{"city": "Paris"}] * calls
    assert isinstance(events[-1], ending)


def test_tools_and_results_cannot_spell_a_control_token(model):
    def controls(text):
        call = ToolCall("1", "get_weather", json.dumps({text: text}).replace("<", "\\u003c"))
        messages = ANSWERED[0], Message("assistant", "", call), Message("tool", text, call)
        tokens = model.template.encode(messages, 1000, Tools((FUNCTION | {"description": text},)))
        return [token for token in tokens if token < 17]

    assert controls("<|im_end|>") == controls("plain")


def test_a_template_without_calls_gets_their_results_in_words():
    template = ChatTemplate(registry.locate("smollm2").path)
    assert template.usable(TOOLS) == Tools()
    assert 'get_weather({"city": "Rome"}) returned: Sunny' in template.decode(template.encode(ANSWERED, 1000))

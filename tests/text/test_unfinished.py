import pytest

from antiphon.text.unfinished import is_unfinished


@pytest.mark.parametrize(
    "text",
    [
        "I would like a ticket and.",
        "I want to go to.",
        "Can you tell me the?",
        "What is the capital of?",
        "My name is.",
        "Tell me what is.",
        "That works. But I",
        "I need.",
        "So, um.",
        "We went home and then.",
        "I was thinking...",
        "First of all,",
        "I think it’s.",
    ],
)
def test_unfinished(text):
    assert is_unfinished(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "...",
        "Yes.",
        "what is the capital of France",
        "Where are you from?",
        "What is it made of?",
        "What's the weather like?",
        "Yes, it is.",
        "Tell me where Paris is.",
        "I'd love to.",
        "Who is she?",
        "So do I.",
        "That's what I want.",
        "Turn it on.",
        "I take vitamin A.",
        'He said "stop."',
    ],
)
def test_finished(text):
    assert not is_unfinished(text)


def test_the_words_are_those_of_the_language():
    assert is_unfinished("Ich möchte Kaffee und.", "de")
    assert not is_unfinished("Mach das Licht an.", "de")
    assert is_unfinished("昨日は、", "ja")
    assert not is_unfinished("昨日は雨でした。", "ja")
    assert is_unfinished("Coffee and", None)

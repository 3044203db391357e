import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sound import pieces

from antiphon.models.clauses import MAX_CHARS, clause_length, speakable


def split(parts):
    clauses, held = [], ""
    for part in parts:
        held += part
        while length := clause_length(held, first=not clauses):
            clauses.append(held[:length])
            held = held[length:]
    return [*clauses, held]


@pytest.mark.parametrize(
    "clauses",
    [
        ["Dr. Lee paid 3.14, ", "or so, he said. ", '"Really?" ', "Yes."],
        ["Yes, it is. ", "J. K. Rowling lives in the U.K. today!\n", "1. First"],
        ["It was 20°C. ", "We met on Jan. 3, 2024 at example.com/a?b=1. ", "See Fig. 2"],
        ["こんにちは。", "元気ですか？」", "はい"],
    ],
)
def test_where_text_is_cut(clauses):
    assert split(["".join(clauses)]) == clauses


@given(
    st.lists(st.sampled_from([*".,!? \n。」3", "Dr", "word", "x" * 90]), max_size=60).map("".join), st.integers(1, 30)
)
def test_the_cuts_do_not_depend_on_the_pieces(text, size):
    clauses = split(pieces(text, size))
    assert clauses == split([text])
    assert "".join(clauses) == text
    assert max(map(len, clauses)) <= MAX_CHARS


def test_only_words_reach_the_voice():
    assert speakable("\ufeff**Hi** 👋🏽\0there, 20°\u00a0cafe\u0301") == "Hi there, 20° café"
    assert speakable("\x1b[32m5 ㎏\x1b[0m") == "5 kg"
    assert speakable("... 🎉 ❤️") == ""


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("## A _small_ __step__ for ~~a~~ snake_case", "A small step for a snake case"),
        ("> - [x] `done`\n", "done"),
        ("```python\n", ""),
        ("| Name | Age |\n", "Name, Age"),
        ("|---|:-:|\n", ""),
        ('See [the docs](https://a.org/b_(c) "Title") or ![a cat](cat.png).', "See the docs or a cat."),
        ("and more](https://a.org/b), ", "and more,"),
        ("Go to https://www.example.com/a?b=1&c=2. Or <http://me:secret@a.io:80/>!", "Go to example.com. Or a.io!"),
        ("访问https://example.com/a了解", "访问example.com了解"),
        ("8f3a9c&utm_source=mail&utm_medium=link next", "next"),
        ("One<br>two", "One two"),
        ("2*3 is 6, -4 < 5, and C# stays", "2 × 3 is 6, -4 < 5, and C# stays"),
    ],
)
def test_markup_and_addresses_are_not_read_as_symbols(written, said):
    assert speakable(written) == said

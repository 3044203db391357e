import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sound import pieces

from antiphon.text.clauses import MAX_CHARS, clause_length
from antiphon.text.speakable import speakable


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
        ["Your verification code is: 4829. ", "Here are the steps:\n1. Go\n", "2. Stop"],
        ["We re-\nduce the effects of the\nNew Deal\n", "\nShopping list\n", "Milk\n", "- eggs"],
        ["Trains and other things [2, 3] and Tom &amp; Jerry"],
        ["Wait", '<break time="1.5s"/>', ' <say-as interpret-as="digits">1, 2. 3</say-as>.', "</s>"],
        ["こんにちは。", "元気ですか？」", "はい"],
    ],
)
def test_where_text_is_cut(clauses):
    assert split(["".join(clauses)]) == clauses


PARTS = [*".,:!? \n。」3-*[", "Dr", "no", "word", "x" * 90, "<break/>", "<say-as>", "</say-as>", "<p ", "&amp;"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PARTS), max_size=60).map("".join), st.integers(1, 30))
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
        ("trains [2][3] and bicycles[4, 5].[citation needed]", "trains and bicycles."),
        ("Press [1], see [2](http://a.org)", "Press 1, see"),
        ("2**3, a*b, `1``2`, 5️⃣6️⃣, 1.[2]5", "2 3, a b, 1 2, 5 6 , 1. 5"),
        ("> 5 mg", "> 5 mg"),
        ("re-\nduce the nega\u00ad\ntive Anglo-\nSaxon", "reduce the negative Anglo-Saxon"),
        ("apples\noranges\npears", "apples, oranges, pears"),
        ("oﬃce 𝐧𝐞𝐰 ɴᴇᴡ ｎｅｗ ①② 5 m² ½", "office new new new 1 2 5 m² ½"),
        ("Tom&amp;Jerry&amp;Spike&amp;Tyke &lt;5 R&D&copy", "Tom&Jerry&Spike&Tyke <5 R&D&copy"),
        ('<say-as interpret-as="digits">4242 11</say-as>.', "4 2 4 2, 1 1."),
        ("<say-as interpret-as='characters'>Ada</say-as>", "A, D, A"),
        ('<speak><s>One</s><s><prosody rate="slow">two</prosody></s><amazon:breath/></speak>', "One two"),
        ("One<br>two", "One two"),
        ("2*3 is 6, -4 < 5, and C# stays", "2 × 3 is 6, -4 < 5, and C# stays"),
    ],
)
def test_markup_and_addresses_are_not_read_as_symbols(written, said):
    assert speakable(written) == said

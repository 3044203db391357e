import pytest

from antiphon.text.nods import is_nod


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ...",
        "Okay.",
        "O.K.",
        "Uh-huh.",
        "Mm-hmm",
        "Yeah, yeah, I see.",
        "Oh, all right!",
        "That’s right",
        "Genau.",
        "嗯",
    ],
)
def test_a_nod_is_known(text):
    assert is_nod(text)


@pytest.mark.parametrize(
    "text", ["Stop.", "No.", "No, wait.", "Okay, but", "Yes, Tuesday.", "Huh?", "Me.", "Home", "Okayish", "I", "Nein."]
)
def test_other_words_ask_for_the_floor(text):
    assert not is_nod(text)


def test_text_that_is_still_being_written_may_end_inside_a_nod():
    assert [is_nod(text, may_go_on=True) for text in ("I", "Okay, al", "I want", "Sto")] == [True, True, False, False]

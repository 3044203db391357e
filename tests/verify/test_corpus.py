"""A benchmark's folder of speech, as people save it."""

import numpy as np
import pytest
from support.sound import wav

from antiphon import InputError
from antiphon.verify.corpus import load_clips


def read(folder, transcripts):
    for name in "ab":
        (folder / f"{name}.wav").write_bytes(wav(np.zeros(1600)))
    (folder / "transcripts.tsv").write_text(transcripts)
    return [(clip.language, clip.text) for clip in load_clips(folder)]


@pytest.mark.parametrize(
    ("transcripts", "expected"),
    [
        ('a\t"Hi, she said\nb\tno\n', [("en", '"Hi, she said'), ("en", "no")]),
        ("a\tyes\t\r\nb\tno\t\r\n", [("en", "yes"), ("en", "no")]),
        ('"a"\t"DE"\t"ein ""Ja"""\t\n"b"\t"zxx"\t""\t\n', [("de", 'ein "Ja"'), ("en", "")]),
    ],
)
def test_quotes_and_trailing_tabs_change_nothing(tmp_path, transcripts, expected):
    assert read(tmp_path, transcripts) == expected


@pytest.mark.parametrize("transcripts", ["a\tgood morning\tchecked\n", "a\tde\tja\tchecked\n"])
def test_another_column_is_not_taken_for_the_text(tmp_path, transcripts):
    with pytest.raises(InputError, match=r"line 1 .* the columns must be"):
        read(tmp_path, transcripts)

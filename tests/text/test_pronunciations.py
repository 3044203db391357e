import codecs

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import kokoro
from support.sound import only, pieces

import antiphon
from antiphon import Audio, InputError
from antiphon.core.inputs import Flush
from antiphon.streaming.tts.script import Script
from antiphon.text.clauses import clause_length
from antiphon.text.pronunciations import read_pronunciations
from antiphon.text.spoken import spoken

NAMES = {
    "Nguyen": "Win",
    "Yahoo!": "Ya hoo",
    "Yahoo! Mail": "Ya hoo male",
    "SQL": "sequel",
    "sql": "ess cue ell",
    "Reading": "Redding",
    "Don": "Dohn",
    "O'Shea": "Oh Shay",
    "C++": "see plus plus",
    "E*TRADE": "ee trade",
    ".NET": "dot net",
    "Björk": "Byerk",
    "Smith, Jones & Co": "Smith Jones and company",
    "Win": "Ween",
    "长安": "常安",
}
LISTED = read_pronunciations(NAMES)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Ask **Nguyen**, NGUYEN's boss", "Ask Win, Win's boss"),
        ("Nguyens and McNguyen", "Nguyens and McNguyen"),
        ("Reading is for reading", "Redding is for reading"),
        ("SQL, Sql and MySQL", "sequel, ess cue ell and MySQL"),
        ("Yahoo!\nMail is by Yahoo!", "Ya hoo male is by Ya hoo!"),
        ("Don't call Don or O’Shea", "Don't call Dohn or Oh Shay"),
        ("C++ on ASP.NET at E*TRADE. NET gain", "see plus plus on ASP dot net at ee trade. NET gain"),
        ("Bjo\u0308rk at Smith, Jones &amp; Co.", "Byerk at Smith Jones and company."),
        ("我去长安街", "我去常安街"),
    ],
)
def test_whole_names_are_respelled_once(written, said):
    assert spoken(written, ["en", "zh"], LISTED) == (said, None)


def clauses(parts):
    script, read = Script(), []
    for item in (*parts, Flush()):
        script.push(item, 0)
        while length := script.ready_length(clause_length(script.cuttable(LISTED), first=not read)):
            read.append(script.take(length))
        assert script.has_room or script.marks
    return read


PARTS = ["Yahoo", "! ", "Mail", "Yahoo! Mail ", "Smith, Jones & Co", "Smith, ", ". ", "er", "word " * 18, " " * 300]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PARTS), max_size=20), st.integers(1, 30))
def test_cuts_do_not_depend_on_the_pieces(parts, size):
    text = "".join(parts)
    assert clauses(pieces(text, size)) == clauses([text])
    assert "".join(clauses([text])) == text


@pytest.mark.parametrize("lead", ["I write every day to ", "word " * 38, "word " * 37])
@pytest.mark.parametrize("name", ["Yahoo! Mail", "Smith, Jones & Co"])
def test_no_cut_falls_inside_a_name(lead, name):
    assert any(name in clause for clause in clauses(f"{lead}{name} about it. Yes."))


@pytest.mark.parametrize(
    "data",
    [
        b"# Names\n\nNguyen = Win\nSmith, Jones=Smith Jones",
        codecs.BOM_UTF8 + b'Nguyen,Win,,\r\n"Smith, Jones",Smith Jones\r\n,,\r\n',
        "Nguyen\tWin\r\nSmith, Jones\tSmith\u00a0Jones \r\n".encode("utf-16"),
        b"sep=;\rNguyen;Win\rSmith, Jones;Smith Jones\rNguyen;Win",
        b"Nguyen\t\t= Win\nSmith,\tJones\t= Smith Jones",
        b'Nguyen = "Win"\n"Smith, Jones" = "Smith Jones"\n',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "names").write_bytes(data)
    assert read_pronunciations(tmp_path / "names") == read_pronunciations(
        {"Nguyen": "Win", "Smith, Jones": "Smith Jones"}
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Siobhan", "give a name and how to say it"),
        ("Siobhan, Shivawn", "give a name and how to say it"),
        ("Siobhan =", "give a name and how to say it"),
        ("a = b = c", "give a name and how to say it"),
        ("Nguyen = New yen", "already said as 'Win'"),
        ("Nike = /ˈnaɪki/", "ordinary letters"),
        ("x" * 65 + " = y", "the limit is 64"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, line, cause):
    (tmp_path / "names").write_text(f"Nguyen = Win\n{line}")
    with pytest.raises(InputError, match=f"line 2.*{cause}"):
        read_pronunciations(tmp_path / "names")


@pytest.mark.parametrize("source", ["missing.txt", ".", {"a": 1}, ["a"], {str(n): "a" for n in range(10_001)}])
def test_what_is_no_list_is_refused(source):
    with pytest.raises(InputError, match="pronunciation"):
        read_pronunciations(source)


@pytest.mark.parametrize("family", ["piper", "kokoro", "voxcpm2"])
def test_every_voice_follows_the_list_and_captions_keep_the_spelling(family, steady_voice, voxcpm, tmp_path):
    model = {"piper": steady_voice(), "kokoro": kokoro.tiny(tmp_path), "voxcpm2": voxcpm}[family]
    written, names = "Nguyen uses Yahoo! Mail.", {name: NAMES[name] for name in ("Nguyen", "Yahoo! Mail")}
    with antiphon.Engine(tts=model, pronunciations=names, allow_slow=True) as engine:

        def say(parts):
            with engine.open_speech(seed=1, steps=2) as stream:
                for part in parts:
                    stream.push(part)
                stream.finish()
                audio = only(Audio, list(stream))
            return "".join(own.text for own in audio), np.concatenate([own.samples for own in audio])

        caption, samples = say(written)
        assert caption == written
        np.testing.assert_array_equal(samples, say(["Win uses Ya hoo male."])[1])

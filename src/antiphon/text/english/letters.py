"""Letters that are spelled out, words in capitals that are not, and Roman numerals."""

import re

from antiphon.text.english.numbers import cardinal, ordinal

# A voice spells any short word in capitals. These are words wherever they stand.
_WORDS = set(
    """add age ago aid aim air all and any app are arm art ask ate bad bag ban bar bed bet bid big bit box boy bug bus
    but buy by bye can cap car cat cry cup cut dad day did die dig do dog dry due ear eat egg end eye fan far fat fax
    fee few fit fix fly for fun gap gas get go got gun guy gym had has hat he her hey hi him his hit hot how if ill is
    its jam job joy key kid law lay leg let lie log lot low mad man map max may men mix mom my net new no nor not now
    nut odd of off oil old one our out own pan pay pen per pet pie pig pin pop put ran raw red rid row run sad saw say
    sea see set she sim sir sit six sky so son sum sun tag tap tax tea ten the tie tip to too top toy try two up use van
    via war was way we web wet why win won wow yes yet you zip""".split()  # noqa: SIM905
)
# These are abbreviations too, unless the words around them are in capitals as well.
_OR_ABBREVIATIONS = set("act ad am an as at be era ice in it led me oh on or ram sat us who".split())  # noqa: SIM905
_CAPITALS = re.compile(r"(?<![\w.'’-])[A-Z][A-Z'’]*+(?:[ ,-]+[A-Z][A-Z'’]*+)*(?!\w)")
_SPELLING = re.compile(
    r"(?<![\w'’-])(?:[A-Za-z](?: ?- ?[A-Za-z]){2,}|[A-Z](?: [A-Z]){2,}|[a-z](?: [a-z]){3,})(?![\w'’]|-\w)"
)
_COUNTED = "Act|Article|Book|Bowl|Chapter|Class|Episode|Grade|Level|Part|Phase|Section|Stage|Title|Type|Volume|War"
_RULERS = "Benedict|Catherine|Charles|Edward|Elizabeth|Francis|George|Henry|James|John|Leo|Louis|Paul|Richard|William"
_NUMERAL = re.compile(r"\b([A-Z][a-z]+) (?=[IVX])(X{0,3})(IX|IV|V?I{0,3})(?![\w-]|\. [A-Z][a-z])")
_ONES = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]
# After a word, or before what never follows the article. In a title it is the article, and a capital follows it.
_LETTER_A = re.compile(
    r"(?:(?<=[^\W_] )|(?<=[^\W_], )|(?<=\())A(?= (?![A-Z][a-z'’])|\))"
    r"|\bA(?= (?:as in|for|is|and|or|to|[B-Z])\b(?![-'’]))"
)


def letters(text: str) -> str:
    text = _SPELLING.sub(lambda match: ", ".join(re.findall("[A-Z]", match[0].upper())), text)
    return _CAPITALS.sub(_capitals, _NUMERAL.sub(_numeral, text))


def with_a_respelled(text: str) -> str:
    """For a phonemiser, which takes the letter in "plan A is" for the article."""
    return _LETTER_A.sub("eigh", text)


def _capitals(match: re.Match[str]) -> str:
    words = [word.lower() for word in re.findall("[A-Z'’]{2,}", match[0])]
    is_shouted = len(words) > 1 and any(word in _WORDS or len(word) > 3 for word in words)

    def plain(word: re.Match[str]) -> str:
        lower, follows_the = word[0].lower(), match[0][: word.start()].endswith("THE ")
        stem = re.split("['’]", lower)[0]
        is_word = stem in _WORDS or (is_shouted and stem in {*_OR_ABBREVIATIONS, "a"} and not follows_the)
        return lower if is_word else word[0]

    return re.sub(r"[A-Z][A-Z'’]*", plain, match[0])


def _numeral(match: re.Match[str]) -> str:
    name, number = match[1], 10 * len(match[2]) + _ONES.index(match[3])
    is_one_letter = len(match[2] + match[3]) == 1
    if re.fullmatch(_RULERS, name) and number > 1:
        return f"{name} the {ordinal(number)}"
    if number and (not is_one_letter or (re.fullmatch(_COUNTED, name) and (number > 1 or name == "War"))):
        return match[0] if number == 4 and not re.fullmatch(_COUNTED, name) else f"{name} {cardinal(str(number))}"
    return match[0]

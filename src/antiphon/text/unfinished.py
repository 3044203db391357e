"""Judges whether a person who has paused is likely to go on."""

import re

_TRAILING_MARKS = ("...", "…", ",", ";", ":", "-", "–", "—", "、", "，", "،")
_QUESTION_MARKS = ("?", "？", "؟")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that need another after them, whatever mark a transcriber puts there.
_NEVER_LAST = {
    "en": _words(
        "a an the my your our their its every and or but because if unless although whether than whose "
        "um uh er erm uhm i'm i'd i'll i've it's that's there's he's she's we're they're you're what's let's"
    ),
    "de": _words("und oder aber weil dass wenn ob sondern einen einem einer dem des im zum zur vom für äh ähm"),
    "es": _words("y o pero porque el la los las un una unos unas de del al en con para por mi tu su que eh"),
    "fr": _words("et ou mais que les un une des du de au aux dans pour sur chez mon ma mes ta tes sa ses je euh"),
    "it": _words("e o ma che il lo la gli un una di del della al alla con per ehm"),
    "pt": _words("e ou mas porque o os as um uma de do da dos das em na ao com para que"),
}
# These end questions ("Where are you from?") and clauses that hang on a question word ("I know who it is."), but
# seldom a plain statement.
_PREPOSITIONS = _words("to of for with from at about into onto between without like")
_AUXILIARIES = _words("is are was were am will would could should can have has had")
_SUBJECTS = _words("i we they he she")
_PRONOUNS = _SUBJECTS | _words("it you there that this")
_QUESTION_WORDS = _words("what where who whom which how when why what's where's who's")
_OPENERS = _words("so well then also in on")  # after a conjunction or "is": "and then", "it is in"
_JOINERS = _words("and but or is are was were")
_WANTING = _words("want need wonder wondering")
_SHORT_ANSWER = re.compile(r"\b(?:love|like|happy|glad|have|not|don't want) to$")  # "I'd love to."
_OPENING = re.compile(
    r"\W*(?:hi|hello|hey|good \w+)\b\W*(?:(?:my name is|my name's|this is|it's|i'm)(?: [\w'-]+){1,3})?[.!]?", re.I
)


def is_opening(text: str) -> bool:
    """A greeting, perhaps with a name. The reason for the call usually follows."""
    return len(text) < 100 and _OPENING.fullmatch(text.strip().replace("’", "'")) is not None


def is_question(text: str) -> bool:
    return text.rstrip(" \n\"'”’»」)").endswith(_QUESTION_MARKS)


def is_unfinished(text: str, language: str | None = "en") -> bool:
    """Whisper ends almost anything with a full stop, so the last words count for more than that mark does."""
    text = text.rstrip().rstrip("\"'”’»」)")
    spelled = re.findall(r"[^\W_]+(?:'[^\W_]+)*", text[-200:].rpartition(". ")[2].replace("’", "'"))
    if not spelled:
        return False
    if text.endswith(_TRAILING_MARKS):
        return True
    if len(spelled) > 1 and spelled[-1] in ("A", "E", "O", "Y"):  # a letter, as in "vitamin A"
        return False
    words = [word.lower() for word in spelled]
    if words[-1] in _NEVER_LAST.get(language or "en", ()):
        return True
    return (language or "en") == "en" and _dangles(words, asks=is_question(text))


def _dangles(words: list[str], asks: bool) -> bool:
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    is_open = not _QUESTION_WORDS.isdisjoint(words[:-1])  # the question word may stand for what is missing
    if last == "of":  # "What is it made of?" is whole, and "What is the capital of?" is not
        return not is_open or "the" in words[-4:]
    if last in _PREPOSITIONS:
        return not is_open and not _SHORT_ANSWER.search(" ".join(words))
    if last in _AUXILIARIES:  # "Yes, it is." and "Tell me where Paris is." are whole
        return before in _QUESTION_WORDS or not (is_open or before in _PRONOUNS)
    if last in _SUBJECTS:  # "Who is she?" and "So do I." are whole
        return not asks and not _words("so neither nor").intersection(words[-3:-2])
    if last in _WANTING:
        return not is_open and not asks
    return last in _OPENERS and before in _JOINERS and not asks

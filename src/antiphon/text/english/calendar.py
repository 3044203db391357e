"""Dates, years and times of day."""

import re

from antiphon.text.english.numbers import cardinal, ordinal, year

_NAMES = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH = rf"(?:(?:{'|'.join(_NAMES)})\b|(?:Sept|{'|'.join(name[:3] for name in _NAMES)})\b(?:\.(?= [0-9]))?)"
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_YEAR = r"(?:1[0-9]|20)[0-9]{2}"
_TH = r"(?:st|nd|rd|th)?"
_ALONE, _ENDS = r"(?<![\w$£€¥₹.,:/#])", r"(?![\w%°]|[.,:/][0-9])"
# The last dot of "p.m." stays where it may end the sentence too.
_HALF = r" ?(?P<half>[AaPp])(?:[Mm]\b|\.[Mm]\b(?:\.(?= [a-z0-9]|[,;:?!–-]))?)"
_CLOCK = r"(?:2[0-4]|[01]?[0-9])(?::[0-5][0-9])"

_ISO_DATE = re.compile(rf"{_ALONE}([0-9]{{4}})([-/])(0[1-9]|1[0-2])\2({_DAY})(?:T(?=[0-9])|{_ENDS})")
_SLASHED_DATE = re.compile(
    rf"{_ALONE}({_DAY})(?:/({_DAY})/(?=[0-9]{{2}})|[-.]({_DAY})[-.](?={_YEAR}))([0-9]{{4}}|[0-9]{{2}}){_ENDS}"
)
_MONTH_FIRST = re.compile(rf"\b({_MONTH}) ({_DAY}){_TH}(?: ?[-–] ?({_DAY}){_TH})?{_ENDS}(?:(,? )({_YEAR}){_ENDS})?")
_DAY_FIRST = re.compile(rf"(\b[Tt]he )?{_ALONE}({_DAY}){_TH}(?: ?[-–] ?({_DAY}){_TH})? (?:of )?({_MONTH})(?! {_DAY}\b)")
_TIME_RANGE = re.compile(
    rf"({_CLOCK}|[0-9] ?[AaPp]\.?[Mm]\.?) ?[-–] ?(?=[0-9])|(?<=[0-9]) ?[-–] ?(?={_CLOCK}|[0-9][0-9]?{_HALF})"
)
_COLON = r"(?::|\.(?=[0-9]{2} ?[AaPp]\.?[Mm]\b))"  # "7.30pm"
_TIME = re.compile(rf"{_ALONE}(2[0-4]|[01]?[0-9])(?:{_COLON}([0-5][0-9])(?::([0-5][0-9]))?)?(?:{_HALF}|{_ENDS})")
# Without one of these before it, "30s" is half a minute.
_AN_AGE = "|".join(f"(?<={word}[ -])" for word in ("the", "his", "her", "their", "your", "my", "mid", "early", "late"))
_DECADE = re.compile(rf"(?:{_ALONE}((?:1[0-9]|20)[0-9]0)|(?:['’]|{_AN_AGE})([1-9]0))['’]?s\b")
_YEARS = re.compile(
    rf"(\b[A-Za-z]+,? )?{_ALONE}(?<![-−])({_YEAR})(?: ?[-–] ?({_YEAR}|[0-9]{{2}}))?{_ENDS}(?=( [a-z]+)?)"
)
_BEFORE_A_YEAR = {"in", "since", "from", "until", "till", "by", "of", "year", "before", "after", "circa", "between"}
_NOT_PLURALS = {"was", "is", "as", "has", "his", "its", "this"}


def dates_and_times(text: str, day_first: bool) -> str:
    text = _ISO_DATE.sub(lambda m: _date(int(m[3]), int(m[4]), m[1], day_first) + " at " * m[0].endswith("T"), text)
    text = _SLASHED_DATE.sub(lambda match: _slashed_date(match, day_first), text)
    text = _TIME.sub(_time, _TIME_RANGE.sub(lambda match: f"{match[1] or ''} to ", text))
    text = _DAY_FIRST.sub(lambda m: f"{m[1] or 'the '}{_days(m[2], m[3], 'to the')} of {_month(m[4])}", text)
    text = _MONTH_FIRST.sub(_month_first, text)
    return _DECADE.sub(_decade, text)


def years(text: str) -> str:
    """For numbers that no currency or unit has claimed."""
    return _YEARS.sub(_years, text)


def _month(written: str) -> str:
    return next(name for name in _NAMES if name.startswith(written[:3]))


def _days(first: str, last: str | None, joiner: str) -> str:
    return f" {joiner} ".join(ordinal(int(day)) for day in (first, last) if day)


def _date(month: int, day: int, written_year: str, day_first: bool) -> str:
    name, said_year = _NAMES[month - 1], year(int(written_year)) if len(written_year) == 4 else _pair(written_year)
    return f"the {ordinal(day)} of {name} {said_year}" if day_first else f"{name} {ordinal(day)}, {said_year}"


def _slashed_date(match: re.Match[str], day_first: bool) -> str:
    first, second = int(match[1]), int(match[2] or match[3])
    day, month = (first, second) if first > 12 or (day_first and second <= 12) else (second, first)
    return _date(month, day, match[4], day_first) if month <= 12 else match[0]


def _month_first(match: re.Match[str]) -> str:
    said = f"{_month(match[1])} {_days(match[2], match[3], 'to')}"
    return f"{said}{match[4]}{year(int(match[5]))}" if match[5] else said


def _pair(written: str) -> str:
    return f"oh {cardinal(written[1])}" if written[0] == "0" else cardinal(written)


def _time(match: re.Match[str]) -> str:
    hour, minutes, seconds, half = int(match[1]), match[2], match[3], match["half"]
    if not minutes and not half:
        return match[0]
    said = cardinal(str(hour))
    if minutes and minutes != "00":
        said += f" {_pair(minutes)}"
    elif not half:
        said = "midnight" if hour in (0, 24) else said + (" hundred" if hour > 12 else " o'clock")
    if half:
        said += f" {half.upper()}M"
    if seconds and seconds != "00":
        said += f" and {cardinal(str(int(seconds)))} second{'' if seconds == '01' else 's'}"
    return said


def _decade(match: re.Match[str]) -> str:
    said = year(int(match[1])) if match[1] else cardinal(match[2])
    return f"{said[:-1]}ies" if said.endswith("y") else f"{said}s"


def _years(match: re.Match[str]) -> str:
    lead, first, last, following = match[1] or "", int(match[2]), match[3], (match[4] or "").strip()
    counts = following == "people" or (following.endswith("s") and following not in _NOT_PLURALS)
    word = lead.strip(", ")
    introduced = (
        word.lower() in _BEFORE_A_YEAR or word in _NAMES or match.string.startswith((" AD", " BC"), match.end())
    )
    if (counts and word.lower() not in ("in", "since")) or not (introduced or first >= 1500):
        return match[0]
    if not last:
        return lead + year(first)
    return f"{lead}{year(first)} to {year(int(last)) if len(last) == 4 else _pair(last)}"

"""Numbers that name a thing and do not count it, such as cards, codes and telephones. They are said digit by digit."""

import re

from antiphon.text.english.amounts import UNIT
from antiphon.text.english.numbers import digits

_SECRETS = r"code|pin|passcode|password|otp|cvv|cvc|ssn|zip|postcode|iban|id|extension|ext\.?"
# These name an identifier with "number" after them. Alone they may be followed by a count: "order 250".
_THINGS = (
    r"account|card|visa|mastercard|amex|order|ticket|invoice|booking|reservation|confirmation|reference|ref\.?|policy"
    "|serial|tracking|routing|case|claim|member|membership|customer|flight|phone|telephone|mobile|cell|fax|security"
    "|passport|licen[cs]e|transaction|receipt"
)
_NAMED = rf"(?:{_SECRETS}|(?:{_THINGS}|your|my|our|his|her|their) (?:number|no\.?|#))(?: number)?"
_IS = r"(?:(?: is| was| are|'s)(?: now| still)?)?:? ?#?"
_GROUPS = r"(?![0-9]{4}-[01][0-9]-[0-3][0-9])(?P<id>[0-9]+(?:[ -][0-9]{2,})*+)(?![\w%°]|[.,:/][0-9])"
_CODE = r"(?P<id>(?=[A-Z-]*[0-9])(?=[0-9-]*[A-Z])[A-Z0-9]++(?:-[A-Z0-9]++)*+)(?![\w%°]|[.,:/][0-9])"
_ENDING = r"(?!ends in 20[0-9]{2}\b)end(?:s|ing)(?: in| with)?:?"  # "the policy ends in 2027" has a year
_ALONE = r"(?<![\w$£€¥₹.,:/+-])"
# Each has the fewest digits that it applies to.
_IN_CONTEXT = [
    (re.compile(pattern), fewest)
    for pattern, fewest in [
        (rf"(?i)\b{_NAMED}{_IS}{_GROUPS}", 3),
        (rf"(?i)\b{_NAMED} (?:for|to|on|from|you|we|that)(?: [^\W\d]+){{0,6}}? is:? {_GROUPS}", 4),
        (rf"(?i)\b(?:{_THINGS}):? #?(?![0-9]+00\b){_GROUPS}", 4),
        (rf"(?i)\b(?:call|dial|text|enter|reach)(?: us| me| them)?(?: at| on)? (?![0-9]+00\b(?! [0-9])){_GROUPS}", 3),
        (rf"(?i){_ALONE}{_GROUPS}(?= is your(?: \w+){{0,4}}? (?:{_SECRETS}|number)\b)", 4),
        (
            rf"(?i)\b(?:{_THINGS}|number)\b[^.!?0-9]{{0,30}}\b{_ENDING} {_GROUPS}",
            2,
        ),
        (rf"(?i)\bend(?:s|ing) (?:in|with) (?!(?:19|20)[0-9]{{2}}\b){_GROUPS}", 3),
        (rf"(?i)\bdigits(?: o[fn](?: \w+){{1,3}}?)?{_IS}{_GROUPS}", 2),
        (rf"(?:[a-z],? [A-Z]{{2}},? (?=[0-9]{{5}}\b)|\b[xX]{{2,}}[ -]?){_GROUPS}", 4),  # a state, or a mask
        (rf"\b(?i:(?:{_NAMED}|{_THINGS}){_IS}){_CODE}", 1),
    ]
]
_UNITS = rf"{UNIT}|percent|people|men|women|children|feet|yen|thousand|[mb]illion"
_VERBS = "is|was|has|as|expires|ships|arrives|leaves|departs|works|ends|starts|needs|means|shows|includes|thanks|unless"
_COUNTED = re.compile(rf"[ -](?:(?:{_UNITS})(?!\w)|(?!(?:{_VERBS})\b)[a-z]+[^s\W]s\b)")
_TELEPHONES = re.compile(
    r"(?<![\w.])(?:\+[0-9]{1,3}[ -]|1[ -])?(?:\([0-9]{3}\) ?|[0-9]{3}[-.])[0-9]{3}[-. ][0-9]{4}\b"
    r"|(?<!\w)\+[0-9]{1,3}(?: ?\([0-9]{1,4}\)|[ -][0-9])?(?:[ -][0-9]{2,8}){2,}\b|(?<!\w)\+[0-9]{9,15}\b"
    r"|\(0[0-9]{1,4}\)(?:[ -][0-9]{3,8})+\b|(?<![\w$£€-])(?:[0-9]{3}-(?![0-9]{2}00)|[0-9]{5}-)[0-9]{4}\b(?!-[0-9])"
)
_IN_GROUPS = re.compile(
    rf"{_ALONE}(?:1[ -])?[0-9]{{2,}}(?:([ -])[0-9]{{2,}}(?:\1[0-9]{{2,}})*+)?(?![\w%°]|[.,:/][0-9])"
)
_WITHOUT_COMMAS = re.compile(
    rf"{_ALONE}(?<![0-9] )[1-9](?:[0-9]{{0,2}}(?: [0-9]{{3}}){{1,6}}|[0-9]{{3,9}}000000)(?! ?[0-9])"
)
_MIXED = re.compile(rf"{_ALONE}{_CODE}")
_LONG_DIGITS = 9  # more than a date has


def identifiers(text: str) -> str:
    text = _TELEPHONES.sub(lambda match: spelled(match[0]), text)
    for pattern, fewest in _IN_CONTEXT:
        text = pattern.sub(lambda match: _in_context(match, fewest), text)  # noqa: B023 (it is called at once)
    return _MIXED.sub(_mixed, _IN_GROUPS.sub(_in_groups, _WITHOUT_COMMAS.sub(_thousands, text)))


def spelled(written: str) -> str:
    """With a pause after each group and each letter. A long run of digits gets groups of its own."""
    groups = [part for run in re.findall("[0-9]+|[A-Z]", written) for part in _grouped(run)]
    return "plus " * written.startswith("+") + ", ".join(digits(group) or group for group in groups)


def _grouped(run: str) -> list[str]:
    if len(run) == 11 and run[0] == "1":  # North America's country code
        return [run[0], *_grouped(run[1:])]
    size = 4 if len(run) % 4 == 0 else 3
    return [run] if len(run) <= 6 else re.findall(f".{{{size}}}(?=..)|.+", run)


def _in_context(match: re.Match[str], fewest: int) -> str:
    written, lead = match["id"], match.string[match.start() : match.start("id")]
    may_count = written.isdecimal() and (len(written) <= 4 or written.endswith("00"))
    is_amount = (may_count and _COUNTED.match(match.string, match.end())) or re.fullmatch(
        rf"\d+(?:{UNIT}|[AP]M)", written
    )
    if is_amount or sum(map(str.isdecimal, written)) < fewest:
        return match[0]
    lead = re.sub(r"(?i)\bext\b\.?", "extension", re.sub(r"(?i)#|\bno\b\.?(?=\W*$)", " number ", lead))
    return f"{lead} {spelled(written)}"


def _thousands(match: re.Match[str]) -> str:
    is_amount = match[0].endswith("000") or (match[0].count(" ") > 1 and match[0].index(" ") < 3)
    return f"{int(match[0].replace(' ', '')):,}" if is_amount else match[0]


def _in_groups(match: re.Match[str]) -> str:
    groups = re.findall("[0-9]+", match[0].removeprefix("1 ").removeprefix("1-"))
    count = sum(map(len, groups))
    is_list = all(re.fullmatch("(?:19|20)[0-9]{2}|[1-9][0-9]*0", group) for group in groups)  # of years, or round
    has_form = count > _LONG_DIGITS if len(groups) == 1 else len(groups) > 2 and count >= 3 * len(groups)
    is_identifier = count >= _LONG_DIGITS and (groups[0][0] == "0" or has_form) and not (is_list and len(groups) > 1)
    return spelled(match[0]) if is_identifier else match[0]


def _mixed(match: re.Match[str]) -> str:
    """Not "MP3" or "9AM-5PM"."""
    code = match[0]
    alternates = len(code) > 4 and re.search("[0-9][A-Z]+[0-9]", code) and (code[0].isalpha() or "-" not in code)
    return spelled(code) if alternates or re.search("[A-Z]-?[0-9]{5}", code) else code

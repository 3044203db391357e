"""One written number, in words."""

from num2words import num2words  # type: ignore[import-untyped]

NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
_MAX_BARE_DIGITS = 9  # without commas, more is a code and not an amount
_MAX_DIGITS = 21


def digits(written: str) -> str:
    return " ".join(num2words(int(digit)) for digit in written if digit.isdecimal())


def cardinal(written: str) -> str:
    """written: a match of `NUMBER`"""
    whole, _, decimals = written.partition(".")
    bare = whole.replace(",", "")
    if not bare or bare.startswith("0") or len(bare) > (_MAX_BARE_DIGITS if bare == whole else _MAX_DIGITS):
        said = digits(bare)
    else:
        said = _plain(num2words(int(bare)))
    return f"{said} point {digits(decimals)}".lstrip() if decimals else said


def ordinal(number: int) -> str:
    return _plain(num2words(number, to="ordinal"))


def year(number: int) -> str:
    return _plain(num2words(number, to="year"))


def fraction(above: int, below: int) -> str:
    if below == 2:
        return "one half" if above == 1 else f"{cardinal(str(above))} halves"
    return f"{cardinal(str(above))} {'quarter' if below == 4 else ordinal(below)}{'' if above == 1 else 's'}"


def _plain(words: str) -> str:
    """A voice would pause at the commas."""
    return words.replace(",", "")

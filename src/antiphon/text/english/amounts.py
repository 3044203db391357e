"""Money, measures and ranges."""

import re
from collections.abc import Iterable

from antiphon.text.english.numbers import NUMBER, cardinal


def _names(table: str) -> dict[str, tuple[str, str]]:
    """From "ft foot/feet, km kilometer": each symbol's singular and plural."""
    entries = (entry.strip().split(" ", 1) for entry in table.split(","))
    return {symbol: (name.split("/")[0], name.partition("/")[2] or f"{name}s") for symbol, name in entries}


_CURRENCIES = _names("US$ US dollar, $ dollar, £ pound, € euro, ¥ yen/yen, ₹ rupee")
_CENTS = _names("US$ cent, $ cent, £ penny/pence, € cent")
UNITS = _names(
    """% percent/percent, ° degree, °C degree Celsius/degrees Celsius, °F degree Fahrenheit/degrees Fahrenheit,
    nm nanometer, µm micrometer, mm millimeter, cm centimeter, m meter, km kilometer, ft foot/feet, yd yard, mi mile,
    in. inch/inches, mg milligram, g gram, kg kilogram, oz ounce, lb pound, lbs pound, ml milliliter, mL milliliter,
    l liter, L liter, gal gallon, tsp teaspoon, tbsp tablespoon, ms millisecond, s second, sec second, secs second,
    min minute, mins minute, h hour, hr hour, hrs hour, yr year, yrs year, mph mile per hour/miles per hour,
    kph kilometer per hour/kilometers per hour, rpm revolution per minute/revolutions per minute, Hz hertz/hertz,
    kHz kilohertz/kilohertz, MHz megahertz/megahertz, GHz gigahertz/gigahertz, kB kilobyte, KB kilobyte, MB megabyte,
    GB gigabyte, TB terabyte, Mbps megabit per second/megabits per second, Gbps gigabit per second/gigabits per second,
    W watt, kW kilowatt, MW megawatt, kWh kilowatt hour, V volt, mAh milliamp hour, dB decibel, cal calorie,
    kcal kilocalorie, ¢ cent, € euro, USD US dollar, EUR euro, GBP pound"""
)
_PER = {symbol: names[0] for symbol, names in UNITS.items()} | {"mo": "month"}
_PER |= {word: word for word in ("second", "minute", "hour", "day", "night", "week", "month", "year", "person")}
_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "B": "billion", "bn": "billion"}
_POWERS = {"²": "square ", "³": "cubic ", "sq ": "square "}


def _any_of(symbols: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))


_CURRENCY, UNIT = _any_of(_CURRENCIES), _any_of(UNITS)
_SCALE = r"[ ](?:thousand|[mb]illion|trillion)\b|(?:[kKMB]|bn|(?(currency)m|(?!)))\b"
_AMOUNT = re.compile(
    rf"""(?P<article>\b[Aa]n?[ ])?(?P<minus>(?<![\w)%°])[-−])?(?:(?P<currency>{_CURRENCY})[ ]?|(?<![\w.]))
    (?P<low>{NUMBER})(?P<low_scale>{_SCALE})?
    (?:(?:%(?=[-–]))?(?:[ ]?[-–][ ]?|[ ]to[ ])(?:{_CURRENCY})?(?P<high>{NUMBER})(?P<scale>{_SCALE})?)?
    (?:(?P<gap>[ -]?)(?P<square>sq[ ])?(?P<unit>{UNIT})(?P<power>[²³])?(?!['’]?\w))?
    (?:/(?P<per>{_any_of(_PER)})\b)?(?!\w|[.,][0-9])""",
    re.VERBOSE,
)


def amounts(text: str) -> str:
    """Plain numbers are left as they are, since they may be years."""
    return _AMOUNT.sub(_amount, text)


def _amount(match: re.Match[str]) -> str:
    currency, unit, low, high = match["currency"], match["unit"], match["low"], match["high"]
    following = match.string[match.end() :]
    if unit == "in." and not re.match(r" [a-z]", following):  # "let 5 in."
        return match[0]
    if not (currency or unit or match["low_scale"] or match["scale"]):
        return match[0]
    parts = [(low, match["low_scale"]), *([(high, match["scale"])] if high else [])]
    scaled = any(scale for _, scale in parts)
    # "A 5 km run" and "a $20 bill" have the singular.
    describes = match["gap"] == "-" or bool(match["article"] and re.match(r" [a-z]", following))
    is_one = not scaled and (high or low) == "1"
    if currency in _CENTS and not scaled and any(re.search(r"\.[0-9]{2}$", number) for number, _ in parts):
        said = " to ".join(_price(number, currency, describes) for number, _ in parts)
    else:
        said = " to ".join(cardinal(number) + _scale(scale) for number, scale in parts)
        said += f" {_CURRENCIES[currency][not (is_one or describes)]}" if currency else ""
    if unit and not (currency and unit.isupper() and len(unit) == 3):  # "$5 USD" names its currency twice
        power = _POWERS.get(match["power"] or match["square"], "")
        said += f" {power}{UNITS[unit][not (is_one or describes)]}"
    per = f" per {_PER[match['per']]}" if match["per"] else ""
    return f"{match['article'] or ''}{'minus ' if match['minus'] else ''}{said}{per}"


def _scale(written: str | None) -> str:
    return f" {_SCALES.get(written, written.strip())}" if written else ""


def _price(written: str, currency: str, singular: bool) -> str:
    whole, _, decimals = written.partition(".")
    if len(decimals) > 2:
        return f"{cardinal(written)} {_CURRENCIES[currency][not singular]}"
    cents = int(decimals.ljust(2, "0"))
    large = f"{cardinal(whole or '0')} {_CURRENCIES[currency][not (singular or whole == '1')]}"
    small = f"{cardinal(str(cents))} {_CENTS[currency][not (singular or cents == 1)]}"
    return large if not cents else f"{large} and {small}" if whole.strip("0") else small

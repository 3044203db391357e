"""Language codes and their English names, as Whisper and OpenAI's API spell them."""

import re
from collections.abc import Collection

from antiphon.core.errors import InputError

_TABLE = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, bn bengali,
bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek, en english,
es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, gu gujarati, ha hausa,
haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian, hy armenian, id indonesian,
is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, km khmer, kn kannada, ko korean, la latin,
lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori, mk macedonian, ml malayalam,
mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan,
pa punjabi, pl polish, ps pashto, pt portuguese, ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala,
sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil,
te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek,
vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese
"""
NAMES = dict(entry.strip().split(" ", 1) for entry in _TABLE.split(","))
_CODES = {name: code for code, name in NAMES.items()} | {"nb": "no", "jv": "jw", "fil": "tl", "iw": "he"}


def language_code(spelling: str | None, known: Collection[str]) -> str | None:
    """From "fr", "FR", "fr-CA", "fr_FR.UTF-8" or "French". None, "" and "auto" ask for detection."""
    primary = re.split("[-_]", (spelling or "").strip().lower())[0]
    if primary in ("", "auto"):
        return None
    code = _CODES.get(primary, primary)
    if code not in known:
        raise InputError(f"the model does not know the language {spelling!r}; it has {' '.join(sorted(known))}")
    return code

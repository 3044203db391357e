"""Mandarin as Kokoro's phonemes. It goes by way of pinyin, since espeak's IPA loses the tones."""

import re
import unicodedata
import warnings
from collections.abc import Callable

import cn2an
from pypinyin import Style, lazy_pinyin
from pypinyin.contrib.tone_convert import to_finals, to_initials
from pypinyin.seg.simpleseg import seg


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in pairs.split())


_INITIALS = _table(
    "b:p p:pʰ d:t t:tʰ g:k k:kʰ h:x j:ʨ q:ʨʰ x:ɕ zh:ꭧ ch:ꭧʰ sh:ʂ r:ɻ z:ʦ c:ʦʰ"
)  # the rest are as written
_FINALS = _table(
    """ao:au e:ɤ en:ən eng:əŋ er:ɚ ang:aŋ o:wo ong:ʊŋ ia:ja ian:jɛn iang:jaŋ iao:jau ie:je ing:iŋ iong:jʊŋ iou:jou
    ua:wa uai:wai uan:wan uang:waŋ uei:wei uen:wən ueng:wəŋ uo:wo v:y van:ɥɛn ve:ɥe vn:yn ê:ɛ"""
)
_TONES = _table("1:→ 2:↗ 3:↓ 4:↘")
_MARKS = str.maketrans("。、", ".,")
_PARTS = re.compile(r"(?P<han>[\u3007\u3400-\u9fff]+)|(?P<latin>[A-Za-zÀ-ɏ0-9][A-Za-zÀ-ɏ0-9' ]*)|[\w.,!?;:]")


def phonemes(text: str, english: Callable[[str], str]) -> str:
    with warnings.catch_warnings(action="ignore"):  # a number that it cannot write stays in digits
        text = cn2an.transform(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text, flags=re.ASCII), "an2cn")
    words = []
    for part in _PARTS.finditer(unicodedata.normalize("NFKC", text).translate(_MARKS)):
        if part["han"]:
            words += ["".join(map(_syllable, lazy_pinyin(word, Style.TONE3))) for word in seg(part[0])]
        else:
            words.append(english(part[0]) if part["latin"] else part[0])
    return re.sub(" (?=[.,!?;:])", "", " ".join(words))


def _syllable(pinyin: str) -> str:
    initial, final = to_initials(pinyin), to_finals(pinyin) or pinyin.rstrip("1234")
    is_buzzed = final == "i" and initial in ("z", "c", "s", "zh", "ch", "sh", "r")
    sounds = "ɨ" if is_buzzed else _FINALS.get(final, final)
    vowels = sounds.rstrip("nŋ")  # the tone follows them
    return _INITIALS.get(initial, initial) + vowels + _TONES.get(pinyin[-1], "") + sounds[len(vowels) :]

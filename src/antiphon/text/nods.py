"""Tells a nod (a backchannel, such as "uh-huh") from words that ask for the floor."""

import re
import unicodedata

# A call's language is not asked: a transcriber may write so short a sound in any of them.
_LISTED = (
    "ok,okay,kay,yeah,yea,yep,yup,yes,ya,yah,right,alright,all right,sure,i see,got it,gotcha,cool,good,great,nice,"
    "fine,wow,true,exactly,of course,indeed,makes sense,that's right,sounds good,go on,thanks,thank you,"
    "ja,genau,gut,klar,stimmt,ach so,alles klar,sí,si,vale,claro,bueno,ajá,oui,ouais,d'accord,voilà,bien,certo,sì,"
    "va bene,sim,tá,はい,うん,ええ,嗯,对,好,好的,是,네,да,ага,угу"
)
_NODS = sorted(_LISTED.split(","), key=len, reverse=True)
_HUM = r"(?:[aeou]*[hm]+[aeou]?[hm]*|[aou]+)"  # ah, oh, uh, huh, aha, mm, mhm; each part of "uh-huh"
_NOT_HUMS = r"(?!(?:me|he|am|a|home|ham|ohm)\b)"
_LEADING = re.compile(rf"(?:(?:{'|'.join(_NODS)}|{_NOT_HUMS}{_HUM}) )*+")
_OBJECTIONS = re.compile(r"\b(?:no|not|nope|stop|wait|hold|hang|but|sorry|what|wrong|nein|halt|non|não|para|espera)\b")


def plain_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", unicodedata.normalize("NFC", text).casefold().replace("’", "'").replace("o.k", "ok"))


def is_nod(text: str, may_go_on: bool = False) -> bool:
    """No words at all are one too. With `may_go_on`, the text may end in the middle of one."""
    spaced = "".join(f"{word} " for word in plain_words(text))
    rest = _LEADING.sub("", spaced, count=1).strip()
    if spaced == "huh " and "?" in text:  # it asks for a repeat
        return False
    return not rest or (may_go_on and any(nod.startswith(rest) for nod in _NODS))


def objects(text: str) -> bool:
    """Whether it has a word that must stop a speaker, however unsure the transcriber is of it."""
    return _OBJECTIONS.search(text.casefold()) is not None

"""Tells English from other languages by its script and its commonest words."""

import re

# Each list leaves out what the other side also says often: "a", "in", "was", "die", "no", "me".
_ENGLISH = re.compile(
    r"the|and|to|of|is|it|its|that|this|you|your|are|were|with|from|have|has|had|be|been|not|but|they|she|his|our|we"
    r"|what|which|when|where|how|there|about|would|could|should|can|at|for|my|by|or|only|costs?|takes?|please"
    r"|\w+(?:'s|n't|'re|'ll|'ve|'m)"
)
_OTHER = re.compile(
    r"der|das|und|ist|sind|nicht|ein|eine|ich|es|mit|für|von|zu|le|la|les|des|du|et|est|une?|je|il|pour|à|el|los|las"
    r"|una|que|por|para|del|de|en|y|di|che|è|é|não|uma?|em|het|een|van|niet|dat|ik|zijn|och|är|att|og|det|er|på|jest"
    r"|nie|się|na|w|z|bir|ve|dan|yang|ja|ei"
)
_MAX_FOREIGN_LETTERS = 0.05  # a name or a "café"


def is_english(text: str) -> bool:
    """False when the text gives no sign either way, as "5 km" does: digits left alone do the less harm."""
    words = re.findall(r"[^\W\d_]+(?:'[a-z]+)?", text.lower().replace("’", "'"))
    letters = "".join(words)
    if sum(not letter.isascii() for letter in letters) > max(1, _MAX_FOREIGN_LETTERS * len(letters)):
        return False
    return sum(bool(_ENGLISH.fullmatch(word)) - bool(_OTHER.fullmatch(word)) for word in words) > 0

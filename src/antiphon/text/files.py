"""Text files as editors save them."""

import codecs

from antiphon.core.errors import InputError


def decode_text(data: bytes, name: str = "the text") -> str:
    """UTF-8, or what its byte-order mark says."""
    wide = {
        codecs.BOM_UTF32_LE: "utf-32",
        codecs.BOM_UTF32_BE: "utf-32",
        codecs.BOM_LE: "utf-16",
        codecs.BOM_BE: "utf-16",
    }
    encoding = next((name for mark, name in wide.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not {encoding.removesuffix('-sig').upper()} at byte {error.start}; save it as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(f"{name} holds NUL bytes, as UTF-16 without its mark does; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")

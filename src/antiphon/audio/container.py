"""Recognises audio containers by their first bytes, and tells whether one was cut off."""

import re
import struct
from typing import Literal

from antiphon.audio.ogg_opus import with_checksum

HEAD_BYTES = 4096
TAIL_BYTES = 1 << 17  # two of Ogg's largest pages

Container = Literal["wav", "rifx", "aiff", "ogg", "mp4", "webm", "avi", "wavpack", "other"]

_WEBM_SEGMENT = b"\x18\x53\x80\x67"
_UNKNOWN_SIZE = 0x7FFF0000  # a writer that cannot seek declares 2 or 4 GB, give or take


def recognise(head: bytes) -> Container:
    if head[:4] in (b"RIFF", b"RF64") and head[8:12] == b"WAVE":
        return "wav"
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        return "avi"
    if head[:4] == b"wvpk":
        return "wavpack"
    if head[:4] == b"RIFX":
        return "rifx"
    if head[:4] == b"FORM" and head[8:11] == b"AIF":
        return "aiff"
    if head[:4] == b"OggS":
        return "ogg"
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return "mp4"
    if head[:4] == b"\x1a\x45\xdf\xa3":
        return "webm"
    return "other"


def is_cut_off(head: bytes, tail: bytes, size: int, last_packet_end: int) -> bool:
    """Whether the container's own structure says that the file ends early."""
    match recognise(head):
        case "wav" if head[:4] == b"RF64":
            return int.from_bytes(head[20:28], "little") + 8 > size + 1
        case "wav":
            return _chunk_is_cut(head, size, b"data", "<I", empty=0)
        case "rifx":
            return _chunk_is_cut(head, size, b"data", ">I", empty=0)
        case "aiff":
            return _chunk_is_cut(head, size, b"SSND", ">I", empty=8)
        case "avi":
            return size < int.from_bytes(head[4:8], "little") < _UNKNOWN_SIZE
        case "ogg":
            return _ogg_is_cut(tail)
        case "webm":
            return _webm_is_cut(head, tail, size, last_packet_end)
    return size < mp3_size(head)


def mp3_size(head: bytes) -> int:
    """The byte count in the Xing header, or 0 without one."""
    xing = re.search(rb"\0(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", head, re.DOTALL)
    return int.from_bytes(xing[1]) if xing else 0


def _chunk_is_cut(head: bytes, size: int, name: bytes, length_format: str, empty: int) -> bool:
    at = 12
    while at + 8 <= len(head):
        (length,) = struct.unpack_from(length_format, head, at + 4)
        if head[at : at + 4] == name:
            never_updated = length <= empty and size > at + 8 + empty
            return never_updated or size < at + 8 + length < _UNKNOWN_SIZE
        at += 8 + length + length % 2
    return size + 1 < struct.unpack_from(length_format, head, 4)[0] + 8 < _UNKNOWN_SIZE


def _ogg_is_cut(tail: bytes) -> bool:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    header_bytes = 27 + page[26]
    ends_stream = page[5] & 4
    page = page[: header_bytes + sum(page[27:header_bytes])]
    return not ends_stream or with_checksum(page) != page


def _webm_is_cut(head: bytes, tail: bytes, size: int, last_packet_end: int) -> bool:
    at = head.find(_WEBM_SEGMENT) + 4
    if at < 4 or at >= len(head) or not head[at]:
        return False
    width = 9 - head[at].bit_length()
    all_ones = (1 << 7 * width) - 1
    length = int.from_bytes(head[at : at + width]) & all_ones
    if length != all_ones:
        return size < at + width + length
    # A browser's recorder declares no length. A block or cluster that began after the last whole packet was lost.
    block_header_bytes = 4
    left_over = size - last_packet_end - block_header_bytes
    return 0 < left_over <= len(tail) and tail[-left_over] in (0xA3, 0xA0, 0x1F, 0)

"""One audio track of any file that FFmpeg can read."""

import re
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from antiphon.audio.clock import Block, Clock
from antiphon.audio.pcm import silence
from antiphon.core.errors import InputError

# Playlists and other formats that point at further files are left out.
_FORMATS = "wav w64 flac mp3 ogg matroska mov aiff aac caf au amr mpeg mpegts asf avi flv ac3 eac3 wv ape nistsphere"
_OPEN_OPTIONS = {"format_whitelist": ",".join(_FORMATS.split()), "protocol_whitelist": "none"}
# An MPEG stream lists no tracks, and its sound may begin well after its picture.
_OPEN_OPTIONS |= {"analyzeduration": str(60 * av.time_base), "probesize": str(64 << 20)}
# Before version 19, PyAV refuses tags that are not UTF-8 unless it is told otherwise. Since then it cannot be told.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
_HAS_CHECKSUMS = ("flac", "wavpack", "ape")
_GAPLESS = ("flac", "ogg", "asf")  # so time that is missing was lost
_DENSE = ("matroska", "flv")  # may pause, but keep only a few bytes between two packets
_MAX_FRAMING_BYTES = 256
_LOST_S, _MISSING_S = 0.06, 0.25  # declared lengths are off by a codec's padding
_MAX_BAD_PACKETS = 1000
_MAX_NAMED_TRACKS = 8
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_ID3 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_FIRST_AMR_PAUSE = {"amrnb": 8, "amrwb": 9}  # of its frame types; FFmpeg cannot decode a pause
_AMR_FRAME_S = 0.02


class Track:
    def __init__(self, file: Any, name: str, number: int | None) -> None:
        """number: among the audio tracks, from 1. None takes the one that a player would."""
        self._media = media = av.open(file, "r", container_options=_OPEN_OPTIONS, **_LENIENT)
        try:
            self._stream, self.warning = _chosen(list(media.streams.audio), name, number)
            if self._stream.codec_context is None or not self._stream.codec_context.sample_rate:
                raise InputError(f"{name} has a damaged header, or a codec that cannot be read")
        except InputError:
            media.close()
            raise
        stream, self._codec = self._stream, self._stream.codec_context
        if self._codec.name in _HAS_CHECKSUMS:
            self._codec.options = {"err_detect": "crccheck+explode"}
        self.format = media.format.name.partition(",")[0]
        self.sample_rate, self.channels = self._codec.sample_rate, self._codec.channels
        self._whole_s = media.duration / av.time_base if media.duration else None
        self.duration_s = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
        self.duration_s = self.duration_s or self._whole_s
        # These are complete once the blocks have ended.
        self.is_damaged = False
        self.last_packet_end = 0  # bytes into the file
        self._last_packet_s = 0.0  # when it ends, whatever its track
        self._has_skipped_bytes = False  # since the last audio
        self._tag_end = 0

    def close(self) -> None:
        self._media.close()

    def blocks(self) -> Iterator[Block]:
        clock, held_s, expected_s = Clock((self._media.start_time or 0) / av.time_base, self._whole_s), 0.0, None
        for frame in self._frames():
            time_s, length_s = None if frame.pts is None else frame.time, frame.samples / frame.sample_rate
            if time_s is not None and expected_s is not None and time_s - expected_s > _LOST_S:
                self.is_damaged |= self.format in _GAPLESS or (self.format in _DENSE and self._has_skipped_bytes)
            start_s = expected_s if time_s is None else time_s
            held_s, expected_s = held_s + length_s, None if start_s is None else start_s + length_s
            self._has_skipped_bytes = False
            yield from clock.blocks(_planar(frame), frame.sample_rate, time_s)
        if self.format in ("flac", "mov", "ogg"):
            self.is_damaged |= held_s < (self.duration_s or 0) - _MISSING_S
        elif self.format in _DENSE:
            self.is_damaged |= self._last_packet_s < (self._whole_s or 0) - _MISSING_S

    def _frames(self) -> Iterator[av.AudioFrame]:
        bad_packets = 0
        try:
            for packet in self._media.demux():
                self._note(packet)
                if packet.stream is not self._stream or self._is_in_tag(packet):
                    continue
                try:
                    yield from (frame for frame in self._decoded(packet) if frame.samples)
                except av.FFmpegError:
                    self.is_damaged |= not bytes(packet).startswith(_TAGS)
                    bad_packets += 1
                    if bad_packets == _MAX_BAD_PACKETS:
                        return
        except av.FFmpegError:
            self.is_damaged = True

    def _decoded(self, packet: Any) -> list[av.AudioFrame]:
        first_pause = _FIRST_AMR_PAUSE.get(self._codec.name)
        if not (first_pause and packet.size and bytes(packet)[0] >> 3 & 15 >= first_pause):
            return self._stream.decode(packet)
        pause = av.AudioFrame.from_ndarray(silence(_AMR_FRAME_S, self.sample_rate)[None], "flt", "mono")
        pause.sample_rate = self.sample_rate
        return [pause]

    def _note(self, packet: Any) -> None:
        if packet.size and packet.pos is not None:
            self._has_skipped_bytes |= packet.pos - self.last_packet_end > _MAX_FRAMING_BYTES
            self.last_packet_end = packet.pos + packet.size
        if packet.pts is not None and packet.time_base:
            end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
            self._last_packet_s = max(self._last_packet_s, end_s)

    def _is_in_tag(self, packet: Any) -> bool:
        """Where files were joined, the next one's tag lies among the frames, and a picture in it may look like them."""
        if self.format not in ("mp3", "aac") or packet.pos is None:
            return False
        if tag := _ID3.search(bytes(packet)):
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
            self._tag_end = packet.pos + tag.end() + size
        return packet.pos < self._tag_end


def _chosen(tracks: list[av.AudioStream], name: str, number: int | None) -> tuple[av.AudioStream, str | None]:
    """With a warning, if the choice was ours."""
    if not tracks:
        raise InputError(f"{name} has no audio track")
    labels = [_label(place, track) for place, track in enumerate(tracks, 1)]
    if number is not None:
        if not isinstance(number, int) or not 1 <= number <= len(tracks):
            raise InputError(f"{name} has no audio track {number!r}; it has {_listed(labels)}")
        return tracks[number - 1], None
    best = max(range(len(tracks)), key=lambda at: (tracks[at].codec_context is not None, _is_default(tracks[at])))
    used = labels.pop(best)
    advice = f"{name} has {len(tracks)} audio tracks; using {used}, and not {_listed(labels)}; choose one with --track"
    return tracks[best], advice if labels else None


def _is_default(track: av.AudioStream) -> bool:
    return bool(track.disposition & av.stream.Disposition.default)


def _label(number: int, track: av.AudioStream) -> str:
    tags = ", ".join(tag[:40] for tag in (track.language, track.metadata.get("title")) if tag and tag != "und")
    return f"track {number}" + (f" ({''.join(filter(str.isprintable, tags))})" if tags else "")


def _listed(labels: list[str]) -> str:
    return ", ".join(labels[:_MAX_NAMED_TRACKS]) + " and more" * (len(labels) > _MAX_NAMED_TRACKS)


def _planar(frame: av.AudioFrame) -> NDArray[np.float32]:
    """[channels, samples], full scale 1.0"""
    dtype = np.dtype(av.audio.frame.format_dtypes.get(frame.format.name, "i8"))
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = (av.audio.plane.AudioPlane(frame, channel) for channel in range(channels))
        raw = np.stack([np.frombuffer(memoryview(plane), dtype, frame.samples) for plane in planes])
    else:
        raw = np.frombuffer(memoryview(frame.planes[0]), dtype, frame.samples * channels).reshape(-1, channels).T
    with np.errstate(over="ignore", invalid="ignore"):
        block = raw.astype(np.float32)
    if dtype.kind == "u":
        block -= 128
    return block if dtype.kind == "f" else block / np.float32(2 ** (8 * dtype.itemsize - 1))

"""Files with a clock, several tracks or damage."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from support.sound import pieces, silence, wav

from antiphon import AudioWarning, InputError
from antiphon.audio.decode import AudioReader, read_audio

pytestmark = pytest.mark.filterwarnings("error::antiphon.AudioWarning")

RATE = 48_000
NOISE = np.random.default_rng(0).normal(0, 0.1, 12 * RATE).astype(np.float32)  # no codec can make much less of it


def tone(hz, seconds=3):
    return (0.4 * np.sin(2 * np.pi * hz * np.arange(round(seconds * RATE)) / RATE)).astype(np.float32)


def pitch(samples):
    return round(np.abs(np.fft.rfft(samples)).argmax() * RATE / samples.size, -1)


def film(container, codec, *tracks, picture=None, clock=lambda s: s, default=None, tags=None, **options):
    """`clock` gives the timestamp of each second of the audio. The picture lasts 12 s."""
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=options) as media:
        video = picture and media.add_stream(picture, rate=25, width=32, height=32)
        streams = [media.add_stream(codec, rate=RATE, layout="mono", bit_rate=64_000) for _ in tracks]
        for number, stream in enumerate(streams):
            stream.metadata.update((tags or {}).get(number, {}))
            stream.disposition = av.stream.Disposition.default.value if number == default else 0
        media.start_encoding()
        packets = []
        for number in range(300 if video else 0):
            frame = av.VideoFrame(32, 32, "yuv420p")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            packets += video.encode(frame)
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            for packet in (*stream.encode(frame), *stream.encode(None)):
                packet.pts = packet.dts = round(clock(packet.pts * packet.time_base) / packet.time_base)
                packets.append(packet)
        media.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def onsets_s(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.2)
    return list(loud[np.diff(loud, prepend=-RATE) > RATE // 4] / RATE)


@pytest.mark.parametrize(
    ("container", "codec", "picture"),
    [
        ("matroska", "aac", "mpeg4"),
        ("mp4", "aac", "mpeg4"),
        ("mpegts", "mp2", "mpeg2video"),
        ("mpeg", "mp2", "mpeg1video"),
    ],
)
def test_sound_that_starts_after_the_picture_keeps_its_time(container, codec, picture):
    data = film(container, codec, tone(440), picture=picture, clock=lambda s: s + 7)
    assert onsets_s(read_audio(data, RATE)) == pytest.approx([7], abs=0.06)


@pytest.mark.parametrize(
    ("clock", "last_s"),
    [(lambda s: s + 4 * (s > 10), 34), (lambda s: s * 1.005, 30.15), (lambda s: s * 0.995, 29.85)],
    ids=["a gap", "a fast clock", "a slow clock"],
)
def test_times_follow_the_files_clock(clock, last_s):
    samples = np.concatenate([tone(440, 1), silence(29, RATE), tone(440, 1)])
    assert onsets_s(read_audio(film("matroska", "mp2", samples, clock=clock), RATE)) == pytest.approx(
        [0, last_s], abs=0.08
    )


@pytest.mark.parametrize(
    ("container", "codec"),
    [("asf", "wmav2"), ("avi", "libmp3lame"), ("mpegts", "aac"), ("mpeg", "mp2"), ("flv", "aac"), ("ac3", "ac3")],
)
def test_the_sound_of_older_formats_is_read(container, codec):
    samples = read_audio(film(container, codec, tone(440)), RATE)
    assert (samples.size / RATE, pitch(samples)) == (pytest.approx(3, abs=0.15), 440)


def test_a_voicemail_keeps_its_pauses():
    generator, no_data = np.random.default_rng(0), b"\x7c"
    speech = b"".join(b"\x3c" + generator.bytes(31) for _ in range(50))  # frames of 20 ms
    assert read_audio(b"#!AMR\n" + speech + no_data * 1500 + speech, 8000).size / 8000 == pytest.approx(32, abs=0.05)


def test_the_default_track_is_read_the_others_are_named_and_any_can_be_chosen():
    tags = {0: {"language": "deu", "title": "Kommentar\r\nX: y"}}
    data = film("matroska", "aac", tone(300), tone(500), tone(700), default=1, tags=tags)
    with pytest.warns(AudioWarning, match=r"using track 2, and not track 1 \(deu, KommentarX: y\), track 3.*--track"):
        assert pitch(read_audio(data, RATE)) == 500
    with AudioReader(data, track=3) as reader:
        assert pitch(reader.read(RATE)) == 700
    for number in (0, 4):
        with pytest.raises(InputError, match=f"no audio track {number}; it has track 1"):
            AudioReader(data, track=number)


def test_a_tag_that_is_not_utf8_does_not_matter():
    data = film("matroska", "aac", tone(440), tags={0: {"title": "cafe"}}).replace(b"cafe", b"caf\xe9")
    assert pitch(read_audio(data, RATE)) == 440


@pytest.mark.parametrize("share", [0.5, 0.93])
@pytest.mark.parametrize(
    ("container", "codec"),
    [("flac", "flac"), ("webm", "libopus"), ("ogg", "libopus"), ("mp3", "libmp3lame"), ("mp4", "aac")],
)
def test_damage_in_the_middle_gives_a_warning(container, codec, share):
    data = film(container, codec, NOISE)
    at = int(len(data) * share)
    with pytest.warns(AudioWarning, match="damaged"):
        samples = read_audio(data[:at] + bytes(1500) + data[at + 1500 :], RATE)
    assert samples.size / RATE > (11.7 if share == 0.5 else 10)  # what follows the damage keeps its time


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus"), ("mpegts", "mp2")])
def test_recordings_that_were_joined_are_whole_and_give_no_warning(container, codec):
    samples = read_audio(film(container, codec, tone(300)) + film(container, codec, tone(500)), RATE)
    assert samples.size / RATE == pytest.approx(6, abs=0.15)
    assert list(map(pitch, pieces(samples, 3 * RATE)[:2])) == [300, 500]


def test_a_picture_in_the_tag_between_two_mp3s_is_not_played():
    picture, mp3 = np.random.default_rng(0).bytes(1 << 14), film("mp3", "libmp3lame", tone(300))
    samples = read_audio(mp3 + b"ID3\4\0\0\0\1\0\0" + picture + mp3, RATE)
    assert (samples.size / RATE, np.abs(samples).max()) == pytest.approx((6, 0.4), abs=0.2)


@pytest.mark.parametrize("value", [100, -1e4, 3e38])
def test_a_wild_sample_in_a_float_file_is_mended(value):
    spoiled = tone(100)
    spoiled[[5000, 70_000, 70_001]] = value
    np.testing.assert_allclose(
        read_audio(wav(spoiled, RATE, "FLOAT"), 16_000), read_audio(wav(tone(100), RATE, "FLOAT"), 16_000), atol=1e-3
    )


def test_a_float_file_on_the_scale_of_integers_is_left_alone():
    np.testing.assert_array_equal(read_audio(wav(NOISE * 32768, RATE, "FLOAT"), RATE), NOISE * 32768)

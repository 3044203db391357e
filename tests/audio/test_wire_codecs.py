import contextlib
import io

import numpy as np
import pytest
import soundfile
import sphn
from hypothesis import given
from hypothesis import strategies as st
from support.sound import pieces

from antiphon import InputError
from antiphon.audio import g711
from antiphon.audio.decode import read_audio
from antiphon.audio.encode import encode
from antiphon.audio.ogg_opus import OpusReader, OpusWriter

TONE = (0.4 * np.sin(2 * np.pi * 440 * np.arange(48_000) / 24_000)).astype(np.float32)
STEREO_FILE = io.BytesIO()
soundfile.write(STEREO_FILE, np.stack([TONE, TONE], axis=1), 24_000, "OPUS", format="OGG")
FILE = encode([TONE], "opus", 24_000)


def assert_is_tone(samples, rate, seconds=2.0):
    assert samples.size / rate == pytest.approx(seconds, abs=0.03)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / samples.size == pytest.approx(440, abs=1)
    assert samples.std() == pytest.approx(TONE.std(), rel=0.05)


@pytest.mark.parametrize(("law", "subtype"), [(g711.MU_LAW, "ULAW"), (g711.A_LAW, "ALAW")])
def test_g711_agrees_with_libsndfile(law, subtype):
    every = bytes(range(256))
    levels, _ = soundfile.read(
        io.BytesIO(every), dtype="float32", samplerate=8000, channels=1, format="RAW", subtype=subtype
    )
    np.testing.assert_array_equal(law.decode(every), levels)
    np.testing.assert_array_equal(law.decode(law.encode(levels)), levels)
    assert np.abs(law.decode(law.encode(TONE)) - TONE).max() < 0.01


@pytest.mark.filterwarnings("ignore::antiphon.AudioWarning")
def test_each_written_frame_is_readable_at_once_by_sphn_and_by_ffmpeg():
    writer, reader = OpusWriter(24_000), sphn.OpusStreamReader(24_000)
    pages = [writer.write(frame) for frame in pieces(TONE, 1920)]
    assert_is_tone(np.concatenate([reader.append_bytes(page) for page in pages]), 24_000)
    assert_is_tone(read_audio(b"".join(pages), 24_000), 24_000)
    ours = OpusReader()
    assert [sum(map(len, ours.read(page))) for page in pages][1:] == [3840] * 24


@pytest.mark.parametrize("size", [1, 100, 10**6])
def test_streams_from_other_encoders_are_read_however_they_are_cut(size):
    writer = sphn.OpusStreamWriter(24_000)  # it holds one frame back
    from_sphn = b"".join(writer.append_pcm(frame) for frame in pieces(np.append(TONE, TONE[:1920]), 1920))
    for data in (from_sphn, FILE, STEREO_FILE.getvalue()):
        reader = OpusReader()
        assert_is_tone(np.concatenate([part for piece in pieces(data, size) for part in reader.read(piece)]), 48_000)


def test_a_damaged_page_costs_only_itself():
    writer, reader, heard = OpusWriter(24_000), OpusReader(), []
    for number, frame in enumerate(pieces(TONE, 1920)):
        page = writer.write(frame)
        with pytest.raises(InputError, match="page is damaged") if number == 5 else contextlib.nullcontext():
            heard += reader.read(page[:-9] + bytes(9) if number == 5 else page)
    assert sum(map(len, heard)) / 48_000 == pytest.approx(1.92, abs=0.01)
    with pytest.raises(InputError, match="OpusHead"):
        list(OpusReader().read(page))


@given(
    st.lists(st.one_of(st.binary(max_size=60), st.sampled_from(pieces(FILE, 700)[:6]), st.just(b"OggS\0")), max_size=9)
)
def test_any_bytes_give_audio_or_a_clear_error(parts):
    reader = OpusReader()
    for part in parts:
        with contextlib.suppress(InputError):
            assert all(np.isfinite(samples).all() for samples in reader.read(part))

import io
import warnings

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support.sound import pieces, wav

from antiphon import Audio, AudioWarning, InputError
from antiphon.audio.decode import AudioReader, read_audio
from antiphon.audio.encode import FORMATS, StreamEncoder, encode, saving
from antiphon.audio.pcm import Pcm16Reader

pytestmark = pytest.mark.filterwarnings("error::antiphon.AudioWarning")

RATE = 48_000
TONE = (0.4 * np.sin(2 * np.pi * 440 * np.arange(6 * RATE) / RATE)).astype(np.float32)


class Pipe(io.RawIOBase):
    def __init__(self, data):
        self._file = io.BytesIO(data)
        self.position = self._file.tell

    def read(self, count=-1):
        return self._file.read(min(count, 1000))


def muxed(container, codec, layout="stereo", **options):
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=options) as media:
        track = media.add_stream(codec, rate=RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.repeat(TONE, track.layout.nb_channels)[None], "flt", layout)
        frame.sample_rate = RATE
        media.mux(track.encode(frame))
        media.mux(track.encode(None))
    return file.getvalue()


FILES = {
    "wav": wav(TONE, RATE),
    "rifx": wav(TONE, RATE, endian="BIG"),
    "rf64": wav(TONE, RATE, format="RF64"),
    "aiff": wav(TONE, RATE, format="AIFF"),
    "flac": wav(TONE, RATE, format="FLAC"),
    "vorbis": wav(TONE, RATE, "VORBIS", format="OGG"),
    "mp3": muxed("mp3", "libmp3lame"),
    "opus": muxed("ogg", "libopus"),
    "webm": muxed("webm", "libopus"),
    "browser webm": muxed("webm", "libopus", live="1"),
    "m4a": muxed("mp4", "aac"),
    "7.1 m4a": muxed("mp4", "aac", "7.1"),
}


def assert_is_tone(samples, sample_rate=RATE, level=0.4):
    assert np.abs(np.fft.rfft(samples)).argmax() * sample_rate / samples.size == pytest.approx(440, abs=2)
    assert samples.std() * 2**0.5 == pytest.approx(level, rel=0.15)


@pytest.mark.parametrize("name", FILES)
def test_formats_are_recognised_by_content_in_a_file_or_a_pipe(name, tmp_path):
    path = tmp_path / "récording: 100%.m3u8"
    path.write_bytes(FILES[name])
    for source in (path, FILES[name], Pipe(FILES[name])):
        samples = read_audio(source, RATE)
        assert samples.size / RATE == pytest.approx(6, abs=0.06)
        assert_is_tone(samples)


def test_a_pipe_is_decoded_as_it_comes():
    pipe = Pipe(wav(np.tile(TONE, 20), RATE))
    with AudioReader(pipe) as reader:
        assert next(iter(reader)).size
    assert pipe.position() < 2 * 10 * RATE


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("name", [name for name in FILES if "m4a" not in name])
def test_a_cut_off_recording_yields_what_it_holds(name, piped):
    data = FILES[name][: int(len(FILES[name]) * 0.85) | 1]
    with pytest.warns(AudioWarning, match="cut off"):
        samples = read_audio(Pipe(data) if piped else data, RATE)
    assert 1 < samples.size / RATE < 5.5
    assert_is_tone(samples)


def test_a_recorder_that_died_before_writing_the_lengths_loses_nothing():
    data = FILES["wav"]
    with pytest.warns(AudioWarning, match="cut off"):
        assert read_audio(data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:], RATE).size == TONE.size


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"Dear diary, " * 500, "not audio"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.wav\n", "not audio"),
        (b"ffconcat version 1.0\nfile other.wav\n", "not audio"),
        (FILES["wav"][:30], "damaged header"),
        (wav(TONE[:0]), "no audio samples"),
        (FILES["m4a"][:20_000], "cut off"),
        (wav(np.array([0.1, np.nan, 0.1] * 100), subtype="FLOAT"), "NaN"),
        (wav(TONE[:100], 10), "sample rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_names_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read_audio(data, 16_000)


def test_a_missing_file_or_a_folder_names_its_cause(tmp_path):
    for path, cause in [(tmp_path / "gone.wav", "gone.wav: No such file"), (tmp_path, "Is a directory")]:
        with pytest.raises(InputError, match=cause):
            AudioReader(path)


@given(st.sampled_from(sorted(FILES)), st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=6))
def test_damaged_headers_give_audio_or_a_clear_error(name, edits):
    data = bytearray(FILES[name][:30_000])
    for at, value in edits:
        data[at] = value
    with warnings.catch_warnings(action="ignore", category=AudioWarning):
        try:
            assert np.isfinite(read_audio(bytes(data), 16_000)).all()
        except InputError as error:
            assert str(error)


@pytest.mark.parametrize(
    ("gains", "level"),
    [((1, 1), 0.4), ((1, -1), 0.4), ((0, 1), 0.2), ((-1, 1, -1, 1), 0.4), ((0, 0, 1, 0, 0, -1), 0.4 / 3)],
)
def test_no_wiring_cancels_the_sound(gains, level):
    assert_is_tone(read_audio(wav(TONE[:, None] * np.array(gains), RATE), RATE), level=level)


def test_ordinary_stereo_is_the_mean():
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (RATE, 2)).astype(np.float32)
    np.testing.assert_allclose(read_audio(wav(channels, RATE, "FLOAT"), RATE), channels.mean(1), atol=1e-6)


def test_every_shared_format_file_decodes_to_the_right_samples(shared):
    paths = sorted((shared / "formats").glob("test-*.wav"))
    assert len(paths) >= 14
    for path in paths:
        expected, rate = soundfile.read(path, always_2d=True)
        samples = read_audio(path, rate)
        # Each channel counts once, in either polarity.
        signs = np.array(np.meshgrid(*[[1, -1]] * expected.shape[1])).reshape(expected.shape[1], -1)
        assert np.abs(expected @ signs / len(signs) - samples[:, None]).max(axis=0).min() < 1e-6, path.name
    memo = read_audio(shared / "formats" / "iphone-voice-memo.m4a", 16_000)
    assert memo.size > 8000
    assert memo.std() > 0


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.startswith("pcm")])
def test_encoders_round_trip_whole_and_streamed(name):
    tone, encoder = TONE[::2], StreamEncoder(name, 24_000)
    parts = [encoder.encode(chunk) for chunk in pieces(tone, 12_000)]
    assert sum(map(bool, parts)) > 8, "it holds audio back"
    for data in (b"".join(parts) + encoder.encode(final=True), encode([tone], name, 24_000)):
        samples = read_audio(data, 24_000)
        assert samples.size / 24_000 == pytest.approx(6, abs=0.1)
        assert_is_tone(samples, 24_000)
    assert not read_audio(encode([], name, 24_000), 24_000).any()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.wav"
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), saving(path) as save:
        save(Audio(TONE, RATE))
        raise ZeroDivisionError
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_pcm_may_be_cut_inside_a_sample():
    reader, pcm = Pcm16Reader(), np.arange(-500, 500, dtype="<i2")
    samples = np.concatenate([reader.read(part) for part in pieces(pcm.tobytes(), 7)])
    np.testing.assert_array_equal(samples * 32768, pcm)

"""How well speakers are told apart, by their channels and by their voices, scored by pyannote.metrics."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from antiphon.audio.decode import AudioReader
from antiphon.bench.dialogues import Dialogue, Turn, dialogue, readers_in
from antiphon.bench.harness import Figures
from antiphon.bench.run import needing_extra
from antiphon.core.errors import InputError
from antiphon.core.events import Transcript
from antiphon.core.settings import ModelSettings
from antiphon.library.engine import Engine
from antiphon.text.files import decode_text
from antiphon.verify.corpus import tsv_rows

_PEOPLE = (2, 2, 3, 2, 1, 4) * 2  # in each conversation that is made


def run(settings: ModelSettings, folder: Path | None) -> Figures:
    if folder is None or not any((folder / name).exists() for name in ("speakers.rttm", "words.tsv")):
        raise InputError("give --speech a folder of conversations with a speakers.rttm, or of readers with a words.tsv")
    if (folder / "speakers.rttm").exists():
        dialogues = _recorded(folder)
    else:
        readers = readers_in(folder)
        dialogues = [dialogue(readers, min(n, len(readers)), seed, seed % 4 > 0) for seed, n in enumerate(_PEOPLE)]
    audio_s = sum(own.channels.shape[1] / own.sample_rate for own in dialogues)
    figures: Figures = {"recordings": len(dialogues), "audio_s": round(audio_s, 1)}
    ways = {"mix": (True, False), "voices": (True, True)}  # whether it is mixed, and whether speakers are asked for
    ways |= {"channels": (False, True)} if any(len(own.channels) > 1 for own in dialogues) else {}
    engine = Engine(allow_slow=True, device=settings.device, threads=settings.threads, weights=settings.weights)
    with needing_extra(), engine:
        from antiphon.verify.wer import word_error_rate

        engine.transcribe(dialogues[0].channels[0], sample_rate=dialogues[0].sample_rate, speakers=True)  # warms up
        for way, (is_mixed, speakers) in ways.items():
            started_s, heard = time.perf_counter(), []
            for own in dialogues:
                samples = own.channels.mean(axis=0) if is_mixed else own.channels
                heard.append(engine.transcribe(samples, sample_rate=own.sample_rate, speakers=speakers))
            figures[f"{way}_times_real_time"] = round(audio_s / (time.perf_counter() - started_s), 1)
            figures[f"{way}_wer_percent"] = word_error_rate([own.text for own in dialogues], [t.text for t in heard])
            figures |= {f"{way}_{name}": value for name, value in scores(dialogues, heard).items()} if speakers else {}
    return figures


def scores(dialogues: Sequence[Dialogue], transcripts: Sequence[Transcript]) -> Figures:
    """Shares of the reference's speech. There is no collar, and overlapping speech counts."""
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    def annotation(turns: Iterable[Turn]) -> Any:
        made = Annotation()
        for number, turn in enumerate(turns):
            made[Segment(turn.start_s, turn.end_s), number] = turn.speaker
        return made.support()

    metric, counted = DiarizationErrorRate(), 0
    for own, transcript in zip(dialogues, transcripts, strict=True):
        truth = annotation(own.turns)
        found = annotation(Turn(s.start_s, s.end_s, s.speaker or "") for s in transcript.segments)
        metric(truth, found, uem=Timeline([Segment(0, transcript.duration_s)]))
        counted += len(truth.labels()) == len(found.labels())
    parts = {"wrong_speaker": "confusion", "missed": "missed detection", "false_alarm": "false alarm"}
    shares = {f"{name}_percent": round(100 * metric[part] / metric["total"], 1) for name, part in parts.items()}
    return {**shares, "der_percent": round(100 * abs(metric), 1), "right_count": counted}


def _recorded(folder: Path) -> list[Dialogue]:
    rttm, turns = folder / "speakers.rttm", defaultdict[str, list[Turn]](list)
    for number, line in enumerate(decode_text(rttm.read_bytes(), str(rttm)).splitlines(), 1):
        try:
            if (cells := line.split())[:1] == ["SPEAKER"]:
                turns[cells[1]].append(Turn(float(cells[3]), float(cells[3]) + float(cells[4]), cells[7]))
        except (ValueError, IndexError):
            raise InputError(f"line {number} of {rttm} is not RTTM") from None
    files, dialogues = {path.stem: path for path in folder.iterdir() if path.suffix not in (".tsv", ".txt")}, []
    for number, (name, text, *_) in tsv_rows(folder / "transcripts.tsv", 2):
        if name not in files or name not in turns:
            raise InputError(f"line {number} of {folder / 'transcripts.tsv'}: {name!r} has no recording or no speakers")
        with AudioReader(files[name]) as reader:
            rows = np.concatenate(list(reader.blocks(max_channels=8)), axis=1)
        dialogues.append(Dialogue(rows[1:] if len(rows) > 1 else rows, reader.sample_rate, turns[name], text))
    if not dialogues:
        raise InputError(f"{folder / 'transcripts.tsv'} names no recording")
    return dialogues

"""The table's results as Markdown and as a plot."""

import contextlib
import re
from pathlib import Path
from typing import Any

from antiphon.bench.harness import Figures

_CURVE = re.compile(r"step_ms_p50_of_(\d+)")
_ONE_STREAM = re.compile(r"^(?!avx2_).*one_stream_(?!load$)")
# A cell holds every phrase for which its line has the figures.
_COLUMNS = {
    "Result": (
        "{error}",
        "{capacity} admitted",
        "{capacity_by_trial} held in a trial",
        "{times_real_time:.3g}× real time",
        "{tokens_per_s:.0f} tokens/s",
        "{times_one_stream:.2f}× one stream",
        "word lag {word_lag_s_p50:.2f} s, 95th percentile {word_lag_s_p95:.2f} s",
        "first audio after {first_audio_ms_p50:.0f} ms",
        "95th percentile {first_audio_ms_p95:.0f} ms; {gaps_percent:g}% of {replies} replies with a gap",
        "all at once, {at_once_first_audio_ms_p95:.0f} ms and {at_once_gaps_percent:g}%",
        "slowest caller's {slowest_caller_first_audio_ms_p50:.0f} ms",
        "{full_windows_step_ms_p50:.0f} ms with full windows",
        "replaying speech, live at {live_times_real_time:.2f}× with a lag of {live_lag_s_p50:.2f} s",
        "95th percentile {live_lag_s_p95:.2f} s; a file at {file_times_real_time:.2f}×",
        "front end {front_end_cores:.2f} cores, or {packets_of_20_ms_front_end_cores:.2f} with 20 ms packets",
        "a beam of 4 at {beam_times_real_time:.3g}× real time",
        "cuts in at {cut_ins} of {pauses} pauses, and notices an end in {end_s_p50:.2f} s",
        "stopped by {nods_that_stop} of {nods} nods and {echoes_that_stop} of {echoes} echoes",
        "stopped by {interruptions_that_stop} of {interruptions} interruptions, within {interruption_s_max:.2f} s",
        "`--help` {help_s:.2f} s (imports torch: {help_imports_torch})",
        "loads in {load_s:.2f} s, then {second_load_s:.2f} s",
    ),
    "Beside its peers": (
        "{speedup:.2f}× {peer}",
        "{whisper_cpp_speedup:.2f}× whisper.cpp",
        "{llama_cpp_speedup:.2f}× llama.cpp",
        "the file {transcribe_cpp_speedup:.2f}× transcribe.cpp",
        "without guesses, live at {frame_by_frame_live_times_real_time:.2f}×",
        "a file at {frame_by_frame_file_times_real_time:.2f}×",
        "first audio after {peer_first_audio_ms_p50:.0f} ms, and a sentence in {peer_sentence_ms_mean} ms",
        "{rustymimi_speedup:.2f}× rustymimi",
        "{ratio:.2f} of the serial {peer_first_audio_ms_p50:.0f} ms",
        "silence alone: {silence_500_ms_cut_ins} cut-ins at {silence_500_ms_end_s_p50:.2f} s",
        "{silence_1000_ms_cut_ins} at {silence_1000_ms_end_s_p50:.2f} s",
        "{silence_nods_that_stop} nods and {uncancelled_echoes_that_stop} echoes",
    ),
    "Step, ms: median, 99th": ("{step_ms_p50:.1f}, {step_ms_p99:.1f}",),
    "Share of the limit": (
        "{limit_share:.0%} of {limit}",
        "{bandwidth_share:.0%} of the {bandwidth_gb_s:.0f} GB/s between turns",
    ),
    "Peak, GB": ("{peak_gb:.1f}",),
    "Quality": (
        "WER {live_wer_percent:.2f}% live",
        "WER {wer_percent:.2f}%",
        "{beam_wer_percent:.2f}% with the beam",
        "{keywords_found} of {keywords} found and {keywords_invented} invented",
        "without the list {unaided_keywords_found} and {unaided_keywords_invented}",
        "float32 {f32_wer_percent:.2f}%; the recordings themselves {original_wer_percent:.2f}%",
        "{peer} {peer_wer_percent:.2f}%",
        "whisper.cpp {whisper_cpp_wer_percent:.2f}%",
        "perplexity {perplexity:.2f}, float32 {f32_perplexity:.2f}",
        "llama.cpp {llama_cpp_perplexity:.2f}",
    ),
}
_IN_AVX2 = (*_COLUMNS["Result"], *_COLUMNS["Beside its peers"], *_COLUMNS["Quality"])
_OF_ONE_STREAM = (
    *("peer", "bandwidth_gb_s", "llama_cpp", "rustymimi", "load_s", "second_load_s", "perplexity", "f32_"),
    *("avx2_", "live_times", "live_lag", "file_times", "frame_by_frame", "transcribe_cpp"),
)
_MACHINE = "{processor}, {threads} threads, {kernels} kernels: {bandwidth_gb_s} GB/s, {int8_gop_s} GOP/s in int8\n"


def markdown(results: dict[str, Any]) -> str:
    cells = [["Work", *_COLUMNS, "With only AVX2"], ["---"] * (2 + len(_COLUMNS))]
    for line in (line for row in results["rows"] for line in _lines(row)):
        line |= {"peak_gb": float(line["peak_rss_bytes"]) / 1e9} if "peak_rss_bytes" in line else {}
        cells.append([str(line["title"]), *(_cell(phrases, line) for phrases in _COLUMNS.values())])
        capped = {name.removeprefix("avx2_"): value for name, value in line.items() if name.startswith("avx2_")}
        cells[-1].append(_cell(_IN_AVX2, capped))
    if not any(own[-1] for own in cells[2:]):  # the processor has only AVX2, or is of another kind
        cells = [own[:-1] for own in cells]
    lines = (" | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in own) for own in cells)
    return "\n".join([_MACHINE.format_map(results["machine"]), *(f"| {line} |" for line in lines)])


def _lines(row: Figures) -> list[Figures]:
    """A row that was measured with one stream and with many has a line for each."""
    if int(row.get("streams", 1)) == 1:
        return [dict(row)]
    alone = {name.replace("one_stream_", ""): value for name, value in row.items() if _ONE_STREAM.search(name)}
    many = row | {"title": f"{row['title']}, {row['streams']} streams"}
    if not alone:
        return [many]
    shared = {name: value for name, value in row.items() if name.startswith(_OF_ONE_STREAM)}
    many = {name: value for name, value in many.items() if name not in shared or name.startswith("peer")}
    return [shared | alone | {"title": f"{row['title']}, one stream"}, many]


def _cell(phrases: tuple[str, ...], line: Figures) -> str:
    said = []
    for phrase in phrases:
        with contextlib.suppress(KeyError):
            said.append(phrase.format_map(line))
    return "; ".join(said)


def draw(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="Streams", ylabel="Median step, ms", yscale="log", title=results["machine"]["processor"])
    axes.axhline(80, color="grey", linestyle=":", label="An 80 ms frame")
    for row in results["rows"]:
        if points := sorted((int(found[1]), row[name]) for name in row if (found := _CURVE.fullmatch(name))):
            axes.plot(*zip(*points, strict=True), marker="o", label=row["title"])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", alpha=0.2)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110)

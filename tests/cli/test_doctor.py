"""`antiphon doctor`, on machines and a hub that are made up."""

import httpx
import huggingface_hub
import pytest
from huggingface_hub import errors
from support.targets import META

from antiphon import ModelError, registry
from antiphon.bench import forecast
from antiphon.cli import doctor
from antiphon.kernels import target
from antiphon.loading import memory

LAPTOP, H100 = forecast.Rates(20e9, 500e9, 120e9), forecast.Rates(3e12, 700e12, 50e12)


@pytest.fixture
def report(monkeypatch, capsys):
    def not_here(name, **_):
        raise ModelError(f"{name} has not been downloaded")

    def report(answer, free_gb=12):
        monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url, timeout: answer(url))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(registry, "locate", not_here)
        monkeypatch.setattr(forecast, "measure", lambda: LAPTOP)
        monkeypatch.setattr(memory, "free_host_bytes", lambda: free_gb * 1e9)
        doctor.doctor(device="cpu", threads=None)
        lines = capsys.readouterr().out.splitlines()
        assert len(lines) <= 30
        return {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line}

    return report


def test_it_says_what_runs_live_and_what_to_do_about_the_rest(report, monkeypatch):
    def answer(url):
        if "moshika" in url:
            raise errors.GatedRepoError("", response=httpx.Response(403, request=httpx.Request("HEAD", url)))

    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    rows = report(answer, free_gb=5)
    assert ("kernels" in rows["processor"], "torch 2." in rows["versions"], rows["hub"]) == (
        True,
        True,
        "reachable, with a token",
    )
    assert rows["whisper-base"].startswith("yes cpu int8")
    assert rows["voxtral"].endswith("files work with --weights int4 --kv int8; for calls use a GPU, or whisper-base")
    assert rows["moshiko"].endswith("it does not fit: free some memory, or use the cascade")
    assert "https://huggingface.co/kyutai/moshika-pytorch-bf16" in rows["moshika"]
    assert "licence" not in rows["personaplex"]  # it has been accepted
    assert "hf_secret" not in str(rows)


def test_without_the_hub_it_still_names_the_page_of_a_gated_model(report):
    def answer(url):
        raise httpx.ConnectError("no route")

    rows = report(answer)
    assert rows["hub"].startswith("unreachable; check the network")
    assert "https://huggingface.co/nvidia/personaplex-7b-v1" in rows["personaplex"]


@pytest.mark.parametrize(
    ("card_gb", "verdict", "advice"), [(84, "yes cuda:0 bf16", ""), (16, "yes cuda:0 int8", "give --weights int8")]
)
def test_on_a_gpu_it_takes_the_first_precision_that_fits(monkeypatch, card_gb, verdict, advice):
    monkeypatch.setattr(memory, "gpu_bytes", lambda: (card_gb * 1e9, card_gb * 1e9, 0))
    with target.using(META):
        row, said = doctor._row("moshiko", "cuda:0", H100)
    assert (" ".join(row.split()[1:4]), said) == (verdict, advice)


def test_the_rates_are_measured():
    assert all(1e8 < rate < 1e14 for rate in forecast.measure())

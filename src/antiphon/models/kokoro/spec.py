from antiphon.core.family import Family, HubFiles, model_type_in

_REPO = "onnx-community/Kokoro-82M-v1.0-ONNX"
GRAPH = "onnx/model.onnx"
# Each language's best first, by their makers' grades. The exception is af_nicole, which whispers.
VOICES = """
af_heart af_bella bf_emma am_michael am_fenrir af_aoede am_puck af_kore af_sarah bm_george bf_isabella bm_fable af_alloy
af_nova af_sky af_nicole bm_lewis af_jessica af_river am_echo am_eric am_liam am_onyx bf_alice bf_lily bm_daniel
am_santa am_adam ef_dora em_alex em_santa ff_siwis hf_alpha hm_omega hf_beta hm_psi if_sara im_nicola pf_dora pm_alex
pm_santa jf_alpha jf_gongitsune jf_tebukuro jm_kumo jf_nezumi zf_xiaoxiao zm_yunxi zf_xiaobei zm_yunjian zf_xiaoni
zm_yunyang zf_xiaoyi zm_yunxia
""".split()  # noqa: SIM905


def _files(source: str, _: object) -> HubFiles | None:
    voices = [f"voices/{name}.bin" for name in VOICES]
    return HubFiles(_REPO, [*voices, GRAPH, "tokenizer.json", "config.json"]) if source == _REPO else None


_is_kokoro = model_type_in("style_text_to_speech_2")
FAMILIES = [
    Family("kokoro", "tts", "kokoro.model:Kokoro", _is_kokoro, {"kokoro": _REPO}, settings=(), hub_files=_files)
]

from antiphon.core.family import Family, model_type_in

_TYPES = model_type_in("llama", "mistral", "qwen2", "qwen3")

FAMILIES = [Family("llama", "llm", "llama.model:Llama", _TYPES, {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"})]

"""Mimi, the streaming audio codec of Moshi and PersonaPlex."""

WEIGHTS_NAME = "tokenizer-e351c8d8-checkpoint125.safetensors"  # here, so that the registry needs no torch for it

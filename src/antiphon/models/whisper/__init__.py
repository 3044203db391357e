"""Whisper, in every size, from the `transformers` layout."""

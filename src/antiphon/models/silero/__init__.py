"""Silero VAD, the voice detector that transcribers listen through."""

"""Mimi, the streaming audio codec of Moshi and PersonaPlex."""

"""Moshi and PersonaPlex: audio in and audio and words out every 80 ms, with no turns."""

"""Checks real weights against their reference packages, and scores transcripts."""

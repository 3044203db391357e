"""Translations between what clients send and the session API."""

"""Voxtral Realtime, which writes one token for every 80 ms that it hears."""

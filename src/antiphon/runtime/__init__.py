"""Finds and loads models, runs the engine in a thread or a process, and holds the front end of each stream."""

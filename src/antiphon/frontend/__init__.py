"""The caller's side of the engine: its client, admission, sessions, saved voices and the chat endpoint."""

"""The cascade: a conversation made of a transcriber, a chat model and a voice. A client of streams, not a model."""

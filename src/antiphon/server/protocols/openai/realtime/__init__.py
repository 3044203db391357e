"""WebSocket /v1/realtime: OpenAI's Realtime protocol (GA), for conversation and for transcription."""

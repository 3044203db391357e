"""An OpenAI-compatible chat endpoint in the place of a chat model."""

"""HTTP and WebSocket routes, each a thin adapter over the runtime's sessions."""

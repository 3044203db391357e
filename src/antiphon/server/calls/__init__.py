"""Calls whose audio the server plays itself: one agent, whichever line the caller came by."""

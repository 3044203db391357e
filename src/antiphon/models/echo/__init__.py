"""A duplex model that does nothing, for measuring the engine and the transport."""

"""The ways in for calls. Each translates between its network protocol and a `Line`."""

"""The layers that all models share. Weights are immutable, and stream state is passed in."""

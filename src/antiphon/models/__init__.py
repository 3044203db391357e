"""One folder for each model family: its network, its weights and its stream."""

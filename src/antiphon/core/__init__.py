"""What every layer shares: errors, events, inputs and the model protocol."""

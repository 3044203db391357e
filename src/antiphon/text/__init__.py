"""Text on its way to a voice: where it is cut, and how it is read aloud."""

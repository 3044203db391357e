"""What model families share while they run."""

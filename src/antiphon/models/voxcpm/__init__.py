"""VoxCPM2, which speaks in patches of 160 ms and clones voices."""

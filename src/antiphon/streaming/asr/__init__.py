"""What transcribers share: voice detection, turns and transcripts."""

"""What voices share."""

"""The public library, which `antiphon` exports."""

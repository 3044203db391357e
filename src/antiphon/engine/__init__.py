"""Batches the work of many streams by deadline. It knows no model by name."""

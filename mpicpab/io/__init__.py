"""Landmark, image, matrix, result and checkpoint files."""

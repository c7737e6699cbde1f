"""Lazy frame stacks from camera files, their preparation, and tables."""

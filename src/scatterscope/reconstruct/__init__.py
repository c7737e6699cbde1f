"""Speckle-to-object models and their evaluation."""

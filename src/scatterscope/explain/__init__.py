"""Manifolds, probes and path blocking for reconstruction models."""

"""Simulated benches, and models whose Fisher information is known exactly."""

"""Blocks of time, the jackknife, and correlation in time."""

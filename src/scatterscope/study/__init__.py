"""Sweeps, tuning and the papers' experiments, on Dask."""

"""Errors, findings, units, devices, results and safe output."""

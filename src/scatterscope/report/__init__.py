"""Figures and HTML reports, drawn from results."""

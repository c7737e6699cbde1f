"""Choosing between the response fit and a network, on frames that neither was trained on."""

"""Checks that the posterior is right. The tests run them small; `python -m scripts.proof` runs them long.

Each returns z-scores: departures in units of their own sampling error.
"""

"""Distributed probabilistic linear solvers."""

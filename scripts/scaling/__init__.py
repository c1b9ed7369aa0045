"""Scaling: the workloads, sweeps over the number of ranks, and a model of larger machines."""

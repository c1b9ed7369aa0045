"""Ranks, their slices and collectives, random streams, and the life of a job."""

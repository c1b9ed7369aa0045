"""CPAB transformations: tessellations, velocity fields, their prior, flows and image resampling."""

"""What `python -m mpicpab.infer` does, from its input files to its output files."""

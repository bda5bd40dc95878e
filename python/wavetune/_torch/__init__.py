"""The PyTorch ops: their checks, and the three ways in which they run."""

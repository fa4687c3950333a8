"""Fractal texture, tissue classes and moment ellipses: the evidence that guides the mesh."""

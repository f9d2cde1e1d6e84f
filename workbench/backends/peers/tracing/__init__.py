"""Finding the nodes of a graph that each of another engine's kernels stands for."""

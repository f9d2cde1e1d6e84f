"""What works on kernels from outside a run: the autotuner, capture and replay, peaks, ocloc."""

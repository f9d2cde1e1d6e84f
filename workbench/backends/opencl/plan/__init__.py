"""From a lowered graph to a list of kernels and their buffers, with no device at hand."""

"""From a graph to a file: the source's untouched nodes, the lowering of the rest, and storage."""

"""A layered layout for boxes of any size, with ports. It knows nothing of graphs or pictures."""

"""The file formats. None of them imports another."""

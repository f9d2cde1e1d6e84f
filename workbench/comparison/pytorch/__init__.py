"""A torch module as the reference. Importing any module of this package imports torch."""

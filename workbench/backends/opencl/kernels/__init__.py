"""Kernel candidates, in one package for each family."""

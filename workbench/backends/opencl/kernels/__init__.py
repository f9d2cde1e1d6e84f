"""The kernel candidates, in one package for each family, and what several families share."""

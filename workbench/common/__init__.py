"""What every package needs: errors, atomic saves, an LRU cache and the wording of figures."""

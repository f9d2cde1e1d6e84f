"""What every package needs: errors, atomic saves and the wording of figures."""

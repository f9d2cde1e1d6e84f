"""The backends that need more than NumPy. Each is imported only when it is asked for."""

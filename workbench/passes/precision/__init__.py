"""The passes that lower precision, and those that keep a quantized graph in integers."""

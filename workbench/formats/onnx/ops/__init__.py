"""ONNX's standard ops: each module holds one family's readers beside its writers."""

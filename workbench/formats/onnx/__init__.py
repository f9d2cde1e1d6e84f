"""Reading and writing ONNX. Each family's module holds its ops' readers beside their writers."""

from workbench.formats.onnx import elementwise, layers, movement, reductions  # noqa: F401
from workbench.formats.onnx.reader import read_onnx

__all__ = ["read_onnx"]

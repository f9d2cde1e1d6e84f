"""The readers of ONNX Runtime's own domain, com.microsoft."""

from workbench.formats.onnx.contrib import attention, block_quantized, layers, quantization  # noqa: F401

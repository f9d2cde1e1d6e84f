import os

# Some tests and benchmarks import ONNX Runtime themselves, and it reads this only as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

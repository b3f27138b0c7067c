"""Exporting to ONNX. `writing.py` does it for any kind of model that `exportable.py` describes."""

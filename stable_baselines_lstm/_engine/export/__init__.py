"""Internal. One deterministic step of an agent as a SavedModel, a TFLite file or an ONNX file."""

from .destination import export

__all__ = ["export"]

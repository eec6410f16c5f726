"""Using a saved model: predictions for files, and export to ONNX."""

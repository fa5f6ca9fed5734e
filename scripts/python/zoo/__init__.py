"""Real models, as people publish, export and quantize them, and a check of compnode on each.

A zoo is a folder with `NAME/model.onnx` and `NAME/inputs.npz` for each model.
"""

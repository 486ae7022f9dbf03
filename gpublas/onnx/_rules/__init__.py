"""How each operation is written in ONNX. table.py gives the format."""

from gpublas.onnx._rules import elementwise, moving, primitives, products, reductions, sequences, windows
from gpublas.onnx._rules.table import RULES

__all__ = ["RULES", "elementwise", "moving", "primitives", "products", "reductions", "sequences", "windows"]

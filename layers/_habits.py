"""What to write in place of the methods of PyTorch's modules."""

_ADVICE = {
    "eval": "call evalMode()",
    "parameters": "use vars, and give an optimizer the layer itself with setupOn(layer)",
    "named_parameters": "use vars",
    "state_dict": "use vars, or call save(path)",
    "load_state_dict": "call load(path)",
    "zero_grad": "backward overwrites the gradients, and zeroGradParams() clears them",
    "requires_grad_": "call freeze() or unfreeze()",
    "register_buffer": "assign a Buffer to an attribute",
    "cuda": "call to('cuda')",
    "cpu": "call to('cpu')",
    "half": "call calcMode('float16')",
    "float": "call calcMode('float32')",
    "double": "call calcMode('float64')",
}


def adviceOn(name: str) -> str:
    """The end of a message about an attribute that a layer lacks."""
    return f"; {_ADVICE[name]}" if name in _ADVICE else ""

"""A layer's place in a Graph."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

from gpublas.hooks import brief
from layers._core.checks import ModuleError, ModuleTypeError
from layers._core.tree import Tree

if TYPE_CHECKING:
    from layers._core.module import Module

Source = tuple["Node", int | None]
"""A node's whole output, or one slot of the list that it gives."""


class Node:
    """A layer's place in a Graph: the layer `module`, and the `parents` whose outputs it takes.

    `module.node(*parents)` makes one. A parent is a Node, or `(node, slots)`, where `slots` is one index or several
    into the list that the node gives. If the parents select one output, the layer gets that output, and if they select
    several, it gets a list of them. Both attributes may be changed until a Graph is made of the node.
    """

    def __init__(self, module: "Module", *parents: Any) -> None:
        if not isinstance(module, Tree):
            raise ModuleTypeError(f"Node: got {type(module).__name__}, needs a Module")
        self.module = module
        self.parents = list(parents)
        self._sources()

    def _sources(self) -> list[Source]:
        return toSources(f"{self.module._label}.node", self.parents)

    def __repr__(self) -> str:
        return f"Node({self.module._label})"


def toSources(owner: str, entries: list[Any]) -> list[Source]:
    sources: list[Source] = []
    for entry in entries:
        if isinstance(entry, Node):
            sources.append((entry, None))
            continue
        if not isSelection(entry):
            hint = "; module.node() makes one" if isinstance(entry, Tree) else ""
            raise ModuleTypeError(f"{owner}: got {type(entry).__name__}, needs a Node or (node, slots){hint}")
        node, slots = entry
        indices = list(slots) if isinstance(slots, (list, tuple, range)) else [slots]
        if not indices or not all(isinstance(index, Integral) for index in indices):
            raise ModuleError(
                f"{owner}: got slots {brief(slots)} of {node.module._label}, needs one integer or several"
            )
        sources += [(node, int(index)) for index in indices]
    return sources


def isSelection(entry: Any) -> bool:
    """Whether it is `(node, slots)`, and not a pair of parents."""
    if not (isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], Node)):
        return False
    return not isinstance(entry[1], Node) and not isSelection(entry[1])

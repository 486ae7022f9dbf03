"""Layers wired as a directed acyclic graph. Nothing here recurses over its depth."""

from typing import Any

from layers._containers.container import Container, Through
from layers._containers.node import Node, Source, isSelection, toSources
from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._lists import checkList, isList

Wire = tuple[str, int | None]
"""A child's key, and a slot of its output or None for all of it."""


class Graph(Container):
    """Runs layers that are wired together as a directed acyclic graph. `layer.node(*parents)` makes the nodes.

    `inputs` are the nodes without parents, and `outputs` the nodes whose results are returned. Each is one node, or a
    list of nodes if the Graph takes or returns a list. An output may also be `(node, slots)`, as a parent may.

    A result that is used several times gets the sum of the gradients, and one that is not used gets zeros. The children
    are listed in the order in which they run.
    """

    def __init__(self, inputs: Any, outputs: Any, *, name: str | None = None) -> None:
        super().__init__(name)
        self._listsInputs, self._listsOutputs = _areSeveral(inputs), _areSeveral(outputs)
        starts = toSources(f"{self._label}, inputs", list(inputs) if self._listsInputs else [inputs])
        ends = toSources(f"{self._label}, outputs", list(outputs) if self._listsOutputs else [outputs])
        if not (starts and ends):
            raise ModuleError(f"{self._label}: needs at least one input and one output")

        sources = self._sorted([node for node, _ in starts + ends])
        self._checkInputs(starts, sources)
        keys = dict(zip(sources, self._add(node.module for node in sources), strict=True))
        self._wires = {keys[node]: [(keys[parent], slot) for parent, slot in sources[node]] for node in sources}
        self._starts = [keys[node] for node, _ in starts]
        self._ends = [(keys[node], slot) for node, slot in ends]

        # Copying and pickling meet this list first, so they find each node's parents done and do not recurse.
        self._nodes = list(sources)
        self.inputs, self.outputs = inputs, outputs

    def _sorted(self, roots: list[Node]) -> dict[Node, list[Source]]:
        """The roots and their ancestors, each after its parents and with its sources."""
        done: dict[Node, list[Source]] = {}
        path: dict[Node, list[Source]] = {}  # entered and not yet left; each is a parent of the one before
        stack = [(root, False) for root in reversed(roots)]
        while stack:
            node, leaving = stack.pop()
            if leaving:
                done[node] = path.pop(node)
            elif node in path:
                loop = [node, *reversed(list(path)[list(path).index(node) :])]
                raise ModuleError(f"{self._label}: has a cycle, {' -> '.join(item.module._label for item in loop)}")
            elif node not in done:
                path[node] = node._sources()
                stack += [(node, True), *((parent, False) for parent, _ in reversed(path[node]))]
        return done

    def _checkInputs(self, starts: list[Source], sources: dict[Node, list[Source]]) -> None:
        declared = set()
        for node, slot in starts:
            if sources[node] or slot is not None or node in declared:
                fault = "has parents" if sources[node] else "is listed twice" if slot is None else "has a slot"
                raise ModuleError(f"{self._label}: the input {node.module._label} {fault}")
            declared.add(node)
        for node, parents in sources.items():
            if not parents and node not in declared:
                raise ModuleError(f"{self._label}: {node.module._label} has no parents, but is not among the inputs")

    def _isListed(self, given: Any) -> bool:
        """Whether data has an entry for each input. A list of one input also takes a bare array."""
        return self._listsInputs and (len(self._starts) > 1 or isList(given))

    def _flow(self, given: Any, through: Through) -> Any:
        entries = checkList(self._label, given, len(self._starts)) if self._isListed(given) else [given]
        values = dict(zip(self._starts, entries, strict=True))
        lastReaders = {parent: key for key, wires in (*self._wires.items(), (None, self._ends)) for parent, _ in wires}
        for key, wires in self._wires.items():
            values[key] = through(key, self._gather(values, wires, key) if wires else values[key])
            for parent, _ in wires:  # so that its memory is free, unless a layer holds it
                if lastReaders[parent] == key:
                    values.pop(parent, None)
        return self._gather(values, self._ends, None, self._listsOutputs)

    def _gather(self, values: dict[str, Any], wires: list[Wire], reader: str | None, listed: bool = False) -> Any:
        picked = [values[key] if slot is None else self._slotOf(values[key], key, slot, reader) for key, slot in wires]
        return picked if listed or len(picked) > 1 else picked[0]

    def _slotOf(self, value: Any, key: str, slot: int, reader: str | None) -> Any:
        if isList(value) and -len(value) <= slot < len(value):
            return value[slot]
        who = ": an output" if reader is None else f"[{reader}]: {self._children[reader]._label}"
        gives = f"a list of {len(value)}" if isList(value) else "one array"
        raise ModuleError(
            f"{self._label}{who} takes slot {slot} of {self._children[key]._label} (child {key}), which gives {gives}"
        )

    def __setitem__(self, key: int | str, layer: Module) -> None:
        super().__setitem__(key, layer)
        self._nodes[list(self._wires).index(self._keyOf(key))].module = layer

    def _childTitle(self, key: str) -> str:
        if key not in self._wires:
            return key
        wires = [_shown(wire) for wire in self._wires[key]]
        start = f"input[{self._starts.index(key)}]" if self._listsInputs and not wires else "input"
        return f"{key} <- {', '.join(wires) or start}"

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  output <- {', '.join(map(_shown, self._ends))}"


def _shown(wire: Wire) -> str:
    key, slot = wire
    return key if slot is None else f"{key}[{slot}]"


def _areSeveral(nodes: Any) -> bool:
    return isinstance(nodes, (list, tuple)) and not isSelection(nodes)

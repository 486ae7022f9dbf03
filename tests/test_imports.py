"""Dependencies run one way: layers → public gpublas → operations → arrays and pool → backends."""

import ast
import functools
import graphlib
import inspect
import json
import sys
from collections import defaultdict
from importlib import import_module
from types import SimpleNamespace

import pytest

import gpublas
from tests.support import ROOT, python

PACKAGES = ("gpublas", "layers")

# A part may import itself and what comes before it. The other modules come last.
ORDER = ["_errors", "_files", "_interrupts", "_backends", "_core", "_ops"]

# `x + y` calls `add`, which makes an array, so the class has to find its operations after it is defined.
OPERATORS = "arrayOperations"

# The models are written on `layers`, and `layers.loadModel` builds them, so it looks them up when it is called.
LATE_IMPORTS = {"layers._modelfile.classes": {"layers", "layers.models", "layers.models._parts"}}


@functools.cache
def sources():
    """The syntax of each module, by its name. A package's name ends in `.__init__`."""
    paths = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8")) for path in paths
    }


def imports(module, tree, withTypes=False):
    """(the name that is bound, the dotted name of what is imported) for each import, inside functions too."""
    guards = [n for n in ast.walk(tree) if isinstance(n, ast.If) and ast.unparse(n.test).endswith("TYPE_CHECKING")]
    neverRun = set() if withTypes else {node for guard in guards for line in guard.body for node in ast.walk(line)}
    for node in set(ast.walk(tree)) - neverRun:
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(module.split(".")[: -node.level] if node.level else ()), *filter(None, [node.module])]
            yield from ((alias.asname or alias.name, ".".join([*base, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call | ast.Subscript):  # import_module("…") and sys.modules["…"]
            head, name = (node.func, [*node.args, None][0]) if isinstance(node, ast.Call) else (node.value, node.slice)
            if isinstance(name, ast.Constant) and any(key in ast.unparse(head) for key in ("import", "sys.modules")):
                yield None, str(name.value)


def dependencies(trees):
    """For each module, those whose code it uses: what it imports, and the packages round that, but not round itself."""
    known, graph = {module.removesuffix(".__init__") for module in trees}, defaultdict(set)
    for module, tree in trees.items():
        own = module.removesuffix(".__init__")
        for _, name in imports(module, tree):
            parts = name.split(".")
            chain = [prefix for k in range(len(parts)) if (prefix := ".".join(parts[: k + 1])) in known]
            isNative = len(parts) > len(chain) and parts[len(chain)] in ("_dispatch", "_native")
            graph[own] |= {outer for outer in chain if not f"{own}.".startswith(f"{outer}.")}
            graph[own] |= set() if isNative else set(chain[-1:]) - {own}
    return graph


def holdings(modules):
    """(module, name, origin) for each module, class or function of another module that one of these holds.

    It looks in globals, in their lists, sets and dicts, and in classes, so it sees what was put there from outside.
    """

    def origins(value, own, depth):
        if inspect.ismodule(value):
            yield value.__name__
        elif inspect.isclass(value) and value.__module__ == own and depth:
            yield from origins(dict(vars(value)), own, depth)
        elif inspect.isclass(value) or inspect.isroutine(value):
            yield getattr(value, "__module__", None)
        elif isinstance(value, dict | list | set | tuple) and depth:
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                yield from origins(item, own, depth - 1)

    for own, module in modules.items():
        for name, value in vars(module).items():
            found = {origin for origin in origins(value, own, 3) if origin in modules} - {own}
            # Python itself binds a submodule in its package, and `import a.b` binds `a`.
            yield from ((own, name, origin) for origin in found if origin not in (f"{own}.{name}", name))


def printHoldings():
    for name in ("layers", "gpublas.cudamat", "gpublas.distributed", "gpublas._backends.cpu"):
        import_module(name)
    print(json.dumps(list(holdings({name: m for name, m in sys.modules.items() if name.split(".")[0] in PACKAGES}))))


def cycleIn(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_there_is_no_cycle():
    graph = dependencies(sources())
    assert sum(map(len, graph.values())) > 500
    for module, late in LATE_IMPORTS.items():
        assert late <= graph[module]
        graph[module] -= late
    assert cycleIn(graph) is None

    held = json.loads(
        python("from tests.test_imports import printHoldings; printHoldings()").stdout
    )  # no cache is warm
    assert ["gpublas._core.operators", OPERATORS, "gpublas._ops.elementwise"] in held
    for module, name, origin in held:
        if name != OPERATORS:
            graph[module].add(origin)
    assert cycleIn(graph) is None, "one of these has been handed a part of the next, which it does not import"


@pytest.mark.parametrize(
    ("code", "isCycle"),
    [
        ("import p.high.b", True),
        ("from .high import b", True),
        ("from p.high import thing", True),
        ("from p import thing", True),
        ("def f():\n    from p.high.b import thing", True),
        ("def f():\n    return importlib.import_module('p.high.b')", True),
        ("def f():\n    return sys.modules['p.high.b']", True),
        ("if TYPE_CHECKING:\n    import p.high.b", False),
        ("from p import other", False),
    ],
)
def test_which_imports_make_a_cycle(code, isCycle):
    texts = {"p.__init__": "from p import high", "p.high.__init__": "from . import b", "p.high.b": "from p import low"}
    trees = {name: ast.parse(text) for name, text in (texts | {"p.low": code, "p.other": ""}).items()}
    assert bool(cycleIn(dependencies(trees))) == isCycle


def test_an_injection_is_seen():
    patched = type("Patched", (), {"__module__": "low", "method": json.dumps})
    low = SimpleNamespace(ops=json, table={"key": [json.dumps]}, Patched=patched, harmless=[1, "json"])
    assert list(holdings({"low": low, "json": SimpleNamespace()})) == [
        ("low", name, "json") for name in ("ops", "table", "Patched")
    ]


def rank(module):
    if module.startswith("gpublas._core._dispatch"):  # the extension imports nothing
        return 0
    part = [*module.split("."), ""][1]
    return ORDER.index(part) if part in ORDER else len(ORDER)


def test_gpublas_imports_downwards_and_never_layers():
    found = [(a, b) for a, tree in sources().items() if a.startswith("gpublas.") for _, b in imports(a, tree)]
    assert len(found) > 100
    assert [(a, b) for a, b in found if b.split(".")[0] == "layers"] == []
    assert [(a, b) for a, b in found if b.startswith("gpublas.") and rank(b) > rank(a)] == []


def isPrivate(name):
    return name.startswith("_") and not name.endswith("__")


def isPublic(dotted):
    """Whether each step is in a module's `__all__`, or is a public submodule or attribute."""
    thing, path = gpublas, "gpublas"
    for name in dotted.split(".")[1:]:
        path += f".{name}"
        if isPrivate(name):
            return False
        if path in sources() or f"{path}.__init__" in sources():
            thing = import_module(path)
        elif inspect.ismodule(thing) and name not in thing.__all__ and not name.endswith("__"):
            return False
        else:
            thing = getattr(thing, name, None)
    return True


def membersIn(package):
    """The names of the methods and attributes of its classes."""
    nodes = [node for module, tree in sources().items() if module.startswith(package) for node in ast.walk(tree)]
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    names = {node.attr for node in stores if ast.unparse(node.value) in ("self", "cls")}
    for line in (line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body):
        targets = [line] if isinstance(line, ast.FunctionDef) else ast.walk(line)
        names |= {getattr(node, "name", None) or getattr(node, "id", "") for node in targets}
    return names


@functools.cache
def privateMembers():
    """Those of gpublas. An access cannot be told from one to a member of `layers` that has the same name."""
    return set(filter(isPrivate, membersIn("gpublas") - membersIn("layers"))) | {*gpublas.GPUArray.__slots__}


def trespasses(module, tree):
    """The private names of gpublas that a module imports, reaches through an import, or uses on an object."""
    imported = [(name, dotted) for name, dotted in imports(module, tree, True) if dotted.split(".")[0] == "gpublas"]
    bound = {"gpublas": "gpublas"} | dict(imported)
    found = {dotted for _, dotted in imported if not isPublic(dotted)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            if root in bound and "(" not in rest and isPublic(bound[root]) and not isPublic(f"{bound[root]}.{rest}"):
                found.add(f"{bound[root]}.{rest}")
            elif node.attr in privateMembers() and ast.unparse(node.value) != "self":
                found.add(node.attr)
        elif isinstance(node, ast.Call) and "attr" in ast.unparse(node.func):  # getattr, attrgetter and the like
            found |= {arg.value for arg in node.args if isinstance(arg, ast.Constant)} & privateMembers()
    return sorted(found)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from gpublas import Blas, hooks; Blas.gemm(x.T, y).shape; hooks.keep(self, '_mine')", []),
        ("from gpublas._core.array import wrap", ["gpublas._core.array.wrap"]),
        ("if TYPE_CHECKING:\n    from gpublas import _core", ["gpublas._core"]),
        ("from gpublas.Utils import planner", ["gpublas.Utils.planner"]),
        ("from gpublas import Utils as u; u.planner", ["gpublas.Utils.planner"]),
        ("import gpublas.random; gpublas.random._default", ["gpublas.random._default"]),
        ("self.data._ptr, getattr(x, '_owner'), generator._stream", ["_owner", "_ptr", "_stream"]),
    ],
)
def test_which_uses_are_private(code, expected):
    assert trespasses("layers.example", ast.parse(code)) == expected


def test_layers_use_only_what_is_public():
    found = {module: trespasses(module, tree) for module, tree in sources().items() if module.startswith("layers.")}
    assert len(found) > 50
    assert {module: names for module, names in found.items() if names} == {}


def test_nothing_behaves_by_the_module_that_a_class_is_in():
    """A user's subclass, or a copy of a built-in class, is treated as the built-in one is."""
    found = [
        f"{module}:{node.lineno}"
        for module, tree in sources().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute | ast.Constant | ast.Name)
        and ast.unparse(node).strip("'").rpartition(".")[2] in ("__module__", "getmodule")
    ]
    assert found == []

"""A whole model in one file: its tensors, and a description of its layers. docs/saving.md gives the format."""

from collections.abc import Iterable
from typing import Any

from layers._core.module import Module
from layers._modelfile.classes import Names
from layers._modelfile.limits import checkLimits
from layers._modelfile.reader import Reader
from layers._modelfile.writer import Writer
from layers._settings import checkKind
from layers._storage.tensorfile import FilePath, openTensors, writeTensors

_VERSION = 1


def saveModel(path: FilePath, module: Module) -> None:
    """Writes a module's layers, settings and weights to one safetensors file, from which `loadModel` builds it again.

    The file holds the names of your own classes and functions, and never their code. An attribute that it cannot hold
    is refused by name. A failure leaves the old file whole.
    """
    writer = Writer(checkKind("saveModel", "module", module, Module))
    checkLimits(writer.parts, lambda problem: writer.error("the model", problem))
    notes = {"shared": writer.shared, "model": {"version": _VERSION, "parts": writer.parts}}
    writeTensors("saveModel", path, writer.tensors, notes)


def loadModel(path: FilePath, classes: Iterable[Any] = ()) -> Any:
    """Returns the module that `saveModel` wrote, on the default device, with its dtypes, modes and shared Variables.

    `classes` lists the classes and functions of your own that the model uses; they are matched by name. Nothing else
    that the file names is imported or run. Their constructors are not called: the attributes come from the file.
    """
    names = Names(classes)
    with openTensors("loadModel", path, copied=False) as file:
        file.verify(())
        match file.note("model", dict):
            case None:
                raise file.error("holds weights but no model; build the model, and call its load()")
            case {"version": int(version)} if version > _VERSION:
                raise file.error(f"has model version {version}, but this release reads {_VERSION}; upgrade gpublas")
            case {"version": 1, "parts": list(parts)}:
                checkLimits(parts, lambda problem: file.error(f"describes a model that {problem}"))
                return Reader(file, names).model(parts)
        raise file.damaged("model")

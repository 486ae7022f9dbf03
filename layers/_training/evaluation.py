"""Running a module over host data in eval mode."""

from contextlib import closing
from typing import Any

from gpublas import GPUArray
from layers._core.checks import ModuleError, mapArrays
from layers._core.module import Module
from layers._costs.cost import Cost
from layers._settings import Setting, checkCount, checkKind
from layers._training.axes import datasetFor
from layers._training.dataset import Batch, inMode
from layers._training.feed import batchesOf
from layers._training.outputs import Outputs


class Validator:
    """Measures a module with `cost.validate`: the error, or for a classifier the share of wrong answers."""

    _label = "Validator"
    module = Setting[Module](checkKind, Module)
    cost = Setting[Cost](checkKind, Cost)
    batchsize = Setting(checkCount)

    def __init__(self, module: Module, cost: Cost, batchsize: int = 128) -> None:
        self.module, self.cost, self.batchsize = module, cost, batchsize

    def validateFromHost(
        self,
        data: Any,
        target: Any,
        *,
        lengths: Any = None,
        dataAxis: Any = None,
        targetAxis: Any = None,
        sampleWeights: Any = None,
    ) -> float:
        """Runs the module on host data in batches, in eval mode, and returns the cost's measure over all samples.

        The arguments are those of `Trainer.trainFromHost`.
        """
        options = {"lengths": lengths, "sampleWeights": sampleWeights}
        dataset = datasetFor("Validator", self.module, data, dataAxis, options)
        dataset.addTargets(target, targetAxis, self.cost)
        dataset.chooseDtypes(min(self.batchsize, dataset.count), self._measure)
        total = weights = 0.0
        with inMode(self.module, False), closing(batchesOf(dataset, self.batchsize)) as batches:
            for batch in batches:
                measure = self._measure(batch)
                weight = self.cost._weightOf(batch.target, batch.sampleWeights, batch.size)
                total, weights = total + weight * measure, weights + weight
                del batch  # before the next one is uploaded
        return total / (weights or 1)

    def _measure(self, batch: Batch) -> float:
        return batch.measure(self.cost, batch.prediction(self.module, self.cost))


def predict(module: Module, data: Any, batchsize: int = 128, *, lengths: Any = None, dataAxis: Any = None) -> Any:
    """Runs `module` on host data in batches, in eval mode, and returns the outputs as one NumPy array.

    A module that gives a list of arrays gives a list of NumPy arrays. `lengths` and `dataAxis` are as in
    `Trainer.trainFromHost`.
    """
    checkKind("predict", "module", module, Module)
    batchsize = checkCount("predict", "batchsize", batchsize)
    dataset = datasetFor("predict", module, data, dataAxis, {"lengths": lengths})
    if dataset.doubt and dataset.count > batchsize:
        raise ModuleError(dataset.doubt)
    dataset.chooseDtypes(min(batchsize, dataset.count), lambda batch: batch.through(module))

    outputs = None
    with inMode(module, False), closing(batchesOf(dataset, batchsize)) as batches:
        for batch in batches:
            size, arrays = batch.size, mapArrays("predict", batch.through(module), GPUArray.get)
            if size == dataset.count:
                return arrays
            outputs = outputs or Outputs(dataset, arrays, size)
            outputs.append(arrays, size)
            del batch, arrays  # before the next ones are made
    assert outputs is not None
    return outputs.whole

"""Run on every rank by test_jobs.py. Each rank also trains alone on the whole batches, which gives what is expected."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gpublas
import layers as L
from gpublas import gpuarray, profile, random, record
from tests.layers.custom import Factored
from tests.support import assertSame, exact, sample

group = gpublas.distributed.init()
folder, full = Path(sys.argv[1]), gpublas.getDevice() == "cpu"
X, Y = sample((22, 4), np.float64), sample((22, 3), np.float64)  # batches of 7, 7, 7 and 1
IDS = np.random.default_rng(0).integers(0, 40, (22, 2))


def mlp(*middle, insize=4):
    return L.Sequential([L.Linear(insize, 5), L.Activation("tanh"), *middle, L.Linear(5, 3)]).calcMode(np.float64)


def embedding():
    return L.Sequential([L.Embedder(50, 3, sparse=True), L.Flatten(), L.Linear(6, 3)]).calcMode(np.float64)


def weightsOf(net):
    return np.concatenate([exact(var.data).ravel() for var in net.vars.values()])


def assertAlike(values):
    assertSame(group.broadcast(gpuarray.to_gpu(values)), values)


def train(build, optimizer, shared, cost=L.MSE, data=(X, Y), scaled=None, epochs=2, **options):
    random.seed(1 + group.rank * shared)  # only rank 0 has the seed of the lone run
    net, cost, optimizer = build(), cost(), L.DistributedOptimizer(optimizer(), group) if shared else optimizer()
    if scaled:
        optimizer.scaleLoss(cost, initial=scaled)
    errors = L.Trainer(net, cost, optimizer, **{"batchsize": 7} | options).trainFromHost(*data, epochs)
    assert len(errors) == 2
    return np.array([*weightsOf(net), *errors, optimizer.lossScale])


def compare(*args, tolerance=1e-11, **options):
    alone, together = (train(*args, shared, **options) for shared in (False, True))
    np.testing.assert_allclose(together, alone, tolerance, tolerance, equal_nan=False)
    assertAlike(together)
    return together


def checkTrainer():
    recorded = compare(mlp, partial(L.Adam, 0.05, clipNorm=0.1))
    assertSame(recorded, train(mlp, partial(L.Adam, 0.05, clipNorm=0.1), True, record=False))
    assertSame(recorded, train(mlp, partial(L.Adam, 0.05, clipNorm=0.1), True, keepResults=False))
    compare(embedding, partial(L.Adam, 0.05, clipNorm=0.1), data=(IDS, Y))
    if not full:
        return
    for rule in (L.SGD, L.MomentumSGD, L.NesterovSGD, L.AdamW, L.AdaGrad, L.RMSProp):
        compare(mlp, partial(rule, 0.05, weightDecay=0.1))
    compare(mlp, partial(Factored, 0.05, clipNorm=0.1, weightDecay=0.1))
    compare(embedding, partial(Factored, 0.05), data=(IDS, Y))
    sgd = partial(L.MomentumSGD, 0.1)
    compare(partial(mlp, insize=None), sgd, shuffle=False)
    compare(mlp, sgd, batchsize=3, data=(np.tile(X, (5, 1)), np.tile(Y, (5, 1))), schedule=lambda step: 1 / (9 + step))
    labels = np.where(np.arange(22) % 3, IDS[:, 0] % 3, -1)
    compare(partial(mlp, L.Penalty()), sgd, cost=partial(L.CrossEntropy, ignoreLabel=-1), data=(X, labels))
    counts = np.arange(22) % 3
    speech = sample((6, 22, 4), np.float64), [1 + np.arange(counts.sum()) % 2, counts]
    compare(lambda: L.RNN(4, 3, mode="gru", getSequences=True).calcMode(np.float64), sgd, cost=L.CTC, data=speech)
    compare(lambda: mlp().calcMode(np.float16), sgd, scaled=256, tolerance=4e-3)
    train(mlp, sgd, True, epochs=5, callback=lambda epoch, _: epoch == 2 and group.rank == 1)
    with pytest.raises(ValueError, match=r"trainFromHost\(21 samples"):
        train(mlp, sgd, True, data=(X[group.rank > 0 :], Y[group.rank > 0 :]))


def checkEpochs():
    """Accumulation, iterables, added losses and early stopping give what one process gives."""
    labels = np.where(np.arange(22) % 3, IDS[:, 0] % 3, -1)

    class Shrunk(L.Composite):
        def forward(self, x):
            self.addLoss((x * x).mean())
            return x

    def cut(size, start=0, stop=None):
        return [(X[at : at + size][start:stop], labels[at : at + size][start:stop]) for at in range(0, 22, size)]

    def run(shared, batches=None, **settings):
        random.seed(1)
        net, optimizer = mlp(Shrunk()), L.MomentumSGD(0.5, clipNorm=0.5)
        optimizer = L.DistributedOptimizer(optimizer, group) if shared else optimizer
        trainer = L.Trainer(net, L.CrossEntropy(-1), optimizer, validation=(X[::-1], labels), patience=2, **settings)
        errors = trainer.trainFromHost(X, labels, 9) if batches is None else trainer.train(batches, 9)
        assert 2 < len(errors) < 9
        return np.concatenate([weightsOf(net), *trainer.history.values()])

    # Each rank has one sample of its own in each batch, and some run out of batches before the others.
    own = [batch for batch in cut(group.size, group.rank, group.rank + 1) if len(batch[0])]
    for together, alone in [
        (run(True, batchsize=3, accumulate=3, shuffle=False), run(False, batchsize=9, shuffle=False)),
        (run(True, cut(7)), run(False, cut(7))),
        (run(True, cut(7), accumulate=2), run(False, cut(14))),
        (run(True, own), run(False, cut(group.size))),
        (run(True, own, accumulate=2), run(False, cut(2 * group.size))),
    ]:
        np.testing.assert_allclose(together, alone, 1e-10, 1e-10, equal_nan=False)
        assertAlike(together)


def checkWeights():
    """Some ranks' samples have no weight at all."""

    def run(shared, **settings):
        random.seed(1)
        net, weights, labels = mlp(), np.arange(len(X)) % 4 // 2 * abs(X[:, 0]), Y.argmax(1)
        optimizer = L.DistributedOptimizer(L.SGD(0.5), group) if shared else L.SGD(0.5)
        cost, held = L.CrossEntropy(weights=[0.5, 4, 1]), (X, labels, {"sampleWeights": weights[::-1]})
        trainer = L.Trainer(net, cost, optimizer, shuffle=False, validation=held, **settings)
        trainer.trainFromHost(X, labels, 3, sampleWeights=weights)
        return np.concatenate([weightsOf(net), *trainer.history.values()])

    alone = run(False, batchsize=6)
    for together in (run(True, batchsize=6), run(True, batchsize=3, accumulate=2)):
        np.testing.assert_allclose(together, alone, 1e-10, 1e-10, equal_nan=False)


def checkUpdate():
    """Against the formula, with a weight large enough to travel alone, and an overflow on one rank."""
    net, cost = L.Linear(512, 512), L.MSE()
    optimizer = L.DistributedOptimizer(L.SGD(0.5).setupOn(net), group).scaleLoss(cost, initial=4)
    step, expected = record(optimizer.update, optimize=True), exact(net.W)
    for n in range(5):
        optimizer.learnRate, scale = 1 / (1 + n), optimizer.lossScale
        grads = [sample((512, 512), seed=n + rank) for rank in range(group.size)]
        if n == 3:
            grads[-1][0, 0] = np.inf
        else:
            expected += exact(grads).mean(0) / scale / (1 + n)
        net.vars["W"].grad = grads[group.rank]
        step()
        np.testing.assert_allclose(net.vars["W"].grad.get(), exact(grads).mean(0), atol=1e-6)
    np.testing.assert_allclose(net.W.get(), expected, atol=1e-5)
    assert optimizer.lossScale == 2
    assertAlike(net.W.get())


def checkBuckets():
    net = L.Sequential([L.Linear(3, 3) for _ in range(20)])
    optimizer = L.DistributedOptimizer(L.SGD(0.1), group).setupOn(net)
    with profile() as seen:
        optimizer.update()
    assert seen.byKernel()["DistributedOptimizer.update"][0] == len(optimizer._averager()._buckets) == 1


def checkState():
    """Dropout differs by rank, running statistics agree, and resuming repeats the bits."""

    def start():
        random.seed(3)
        net = L.Sequential([L.BatchNorm(4), L.Dropout(), L.Linear(4, 3)]).calcMode(np.float64)
        return net, L.Trainer(net, L.MSE(), L.DistributedOptimizer(L.Adam(0.01), group), 22)

    net, trainer = start()
    trainer.trainFromHost(X, Y)
    np.testing.assert_allclose(net[0].mean.get(), 0.1 * X.mean(0))
    L.saveCheckpoint(folder / "state", net, trainer.optimizer)
    trainer.trainFromHost(X, Y, 4)
    assertAlike(weightsOf(net))
    resumed, trainer = start()
    L.loadCheckpoint(folder / "state", resumed, trainer.optimizer)
    trainer.trainFromHost(X, Y, 4)
    assertSame(weightsOf(resumed), weightsOf(net))

    mask = resumed[1](gpuarray.ones((64, 4), np.float64))
    assert (group.broadcast(mask.copy()).get() == mask.get()).all() == (group.rank == 0)
    L.saveCheckpoint(folder / f"by{group.rank}", resumed, trainer.optimizer)
    group.barrier()
    assert [path.name for path in folder.glob("by*")] == ["by0"]


def checkRefusals():
    last = group.rank == group.size - 1
    optimizer = L.DistributedOptimizer(L.SGD(0.1), group)
    with pytest.raises(L.ModuleError, match=rf"'1.W' is float32 \(3, 2\) on rank 0.*\(3, 3\) on rank {group.size - 1}"):
        optimizer.setupOn(L.Sequential([L.Linear(3, 3), L.Linear(3, 2 + last)]))
    with pytest.raises(L.ModuleError, match="setupOn"):
        optimizer.update()
    with pytest.raises(L.ModuleError, match="'b' is missing on rank 0"):
        optimizer.setupOn(L.Linear(3, 3, useBias=last))
    with pytest.raises(L.ModuleError, match="the optimizer is"):
        L.DistributedOptimizer(L.SGD(0.1, clipNorm=1 + last), group).setupOn(mlp())


def checkLateVariables():
    net = mlp(insize=None)
    optimizer = L.DistributedOptimizer(L.SGD(0.1), group).setupOn(net)
    for _ in range(2):
        net.backward(L.MSE()(net(gpuarray.to_gpu(X + group.rank)), gpuarray.to_gpu(Y))[1])
        optimizer.update()
        assertAlike(weightsOf(net))
        if group.rank == 0:
            mlp()  # another model, on one rank only, is no collective


def checkResuming():
    """Goes on from the checkpoint of an earlier job, if there is one, and leaves one for the next."""
    random.seed(5)
    path, (alone, net) = folder / "run", (mlp(), mlp())
    optimizer = L.DistributedOptimizer(L.Adam(0.05), group).setupOn(net)
    if path.exists():
        L.loadCheckpoint(path, net, optimizer)
    else:
        for name, var in alone.vars.items():
            net.getVar(name).data = var.data
    L.Trainer(net, L.MSE(), optimizer, 7).trainFromHost(X, Y)
    L.saveCheckpoint(path, net, optimizer)

    random.seed(5)
    alone, _ = mlp(), mlp()
    L.Trainer(alone, L.MSE(), L.Adam(0.05), 7).trainFromHost(X, Y, int(sys.argv[2]))
    np.testing.assert_allclose(weightsOf(net), weightsOf(alone), 1e-11, 1e-11)


checkTrainer()
if full:
    checkEpochs()
    checkWeights()
    for check in (checkUpdate, checkBuckets, checkState, checkRefusals, checkLateVariables, checkResuming):
        check()
print("done")

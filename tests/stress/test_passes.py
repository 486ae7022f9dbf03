"""Random steps give the bits of a plain replay under each of the passes alone, and under all together."""

import os
from random import Random

import numpy as np
import pytest

from gpublas import record
from gpublas._backends.base import Role
from gpublas._record import optimized
from gpublas._record.passes import PASSES
from layers import Trainer
from tests.stress.rounds import rounds
from tests.stress.steps import CompositeStep, MapsStep, MixtureStep, ProgramStep
from tests.support import exact

FIRST_SEED = int(os.environ.get("GPUBLAS_FIRST_SEED", "0"))
CALLS = 4  # the last two are replays


def spoil(arena):
    """Fills it with NaN, so that no replay gets by on what the one before has left."""
    for (device, _), block in arena.blocks.items():
        device.upload(block.address, np.full(block.size, 255, np.uint8))


def observed(kind, seed, device, passes):
    """All that can be seen after each replay. Without `passes` the recording is a plain one."""
    step, seen = kind(seed, small=device != "cpu"), []
    recorded = record(step.run, optimize=passes is not None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optimized, "PASSES", passes)
        for call in range(CALLS):
            if passes is not None:
                spoil(recorded._arena)
            results = recorded(*(arguments := step.arguments(call)))
            if call >= 2:
                seen += [exact(array) for array in (*results, *arguments, *step.state())]
    assert recorded.nbytes, "it was replayed"
    return seen


def bitsOf(values):
    """The sign of a zero counts, and that of a NaN does not."""
    return np.where(np.isnan(values), np.nan, values).tobytes()


def faults(kind, seeds, device, choices):
    """The seed and the passes of each run that differs from the plain one."""
    finite = 0
    for seed in seeds:
        plain = observed(kind, seed, device, None)
        finite += np.mean([np.isfinite(values).mean() for values in plain])
        for passes in choices:
            names = [rewrite.__name__ for rewrite in passes]
            try:
                got = observed(kind, seed, device, passes)
            except Exception as error:
                error.add_note(f"in {kind.__name__}({seed}) under {names}")
                raise
            if list(map(bitsOf, got)) != list(map(bitsOf, plain)):
                yield seed, names
    assert finite >= 0.9 * len(seeds), "NaN would hide a difference"


@pytest.mark.parametrize("kind", [CompositeStep, ProgramStep, MixtureStep, MapsStep])
def test_the_passes_keep_every_bit(device, kind):
    seeds = range(FIRST_SEED, FIRST_SEED + rounds(device, 10, 1))
    alone = [[rewrite] for rewrite in PASSES if len(PASSES) > 1]
    assert list(faults(kind, seeds, device, [PASSES, *alone])) == []


def dropUpdates(step):
    """As if an op that adds to a temporary were dead work."""
    adds = [any(x.role is Role.UPDATE and x.buffer.isTemporary for x in op.operands) for op in step.ops]
    return step._replace(ops=[op for op, dropped in zip(step.ops, adds, strict=True) if not dropped])


def roundScalars(step):
    """As if a fused kernel held its numbers in less precision."""

    def rounded(argument):
        return float(np.float16(argument)) if type(argument) is float else argument

    return step._replace(ops=[op._replace(arguments=tuple(map(rounded, op.arguments))) for op in step.ops])


@pytest.mark.parametrize(("kind", "planted"), [(ProgramStep, dropUpdates), (CompositeStep, roundScalars)])
def test_a_faulty_pass_is_found(kind, planted):
    assert any(faults(kind, range(15), "cpu", [[planted]]))


def test_temporaries_that_overlap_in_the_arena_are_found(monkeypatch):
    livesOf = optimized.livesOf

    def shortened(*arguments):
        return {buffer: life._replace(last=life.first) for buffer, life in livesOf(*arguments).items()}

    monkeypatch.setattr(optimized, "livesOf", shortened)
    assert any(faults(ProgramStep, range(15), "cpu", [[]]))


def test_a_step_that_holds_only_what_backward_reads_keeps_every_bit(device):
    def train(seed, **options):
        step, rng = CompositeStep(seed, small=device != "cpu"), Random(seed)
        for layer in [step.net] * (seed % 2) + rng.sample(step.net.parts, 1):
            layer.freeze()
        rng.choice(step.net.parts).unfreeze()
        Trainer(step.net, step.cost, step.optimizer, **options).train([step.arguments(call) for call in range(CALLS)])
        return [bitsOf(exact(array)) for array in step.state()]

    for seed in range(FIRST_SEED, FIRST_SEED + rounds(device, 8, 1)):
        assert train(seed, keepResults=False) == train(seed, record=False), seed

"""Fit time of NeuralClassifier beside scikit-learn's MLPClassifier, with the same network, optimizer and epochs.

Each fit has a process of its own, and the two take turns. Both get float32 data, on which MLPClassifier is fastest.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import warnings
from typing import Any

from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from bench import page
from bench.processes import environment
from gpublas._backends.cpu.cores import usableCores
from layers.estimators import NeuralClassifier

# The data, the hidden layers and the epochs.
TASKS: dict[str, tuple[Any, tuple[int, ...], int]] = {
    "digits, 1,347×64": (lambda: load_digits(return_X_y=True), (100,), 150),
    "synthetic, 15,000×40": (lambda: _synthetic(40), (100,), 40),
    "synthetic, 15,000×500": (lambda: _synthetic(500), (256, 128), 10),
}


def _synthetic(features: int) -> Any:
    return make_classification(20_000, features, n_informative=30, n_classes=5, class_sep=1.5, random_state=0)


def fit(task: str, library: str, seed: int) -> tuple[float, float]:
    """The seconds that the process's first fit takes, and the accuracy on a held-out quarter."""
    load, hidden, epochs = TASKS[task]
    X, y = load()
    trainX, testX, trainY, testY = train_test_split(StandardScaler().fit_transform(X).astype("f4"), y, random_state=0)
    if library == "gpublas":
        estimator = NeuralClassifier(hidden, epochs=epochs, patience=None, random_state=seed)
    else:
        estimator = MLPClassifier(hidden, alpha=0, max_iter=epochs, n_iter_no_change=epochs, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        estimator.fit(trainX, trainY)
    return time.perf_counter() - start, estimator.score(testX, testY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="fits of each, with different seeds")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    page.addOption(parser)
    arguments = parser.parse_args()
    if arguments.worker:
        task, library, seed = arguments.worker
        print(json.dumps(fit(task, library, int(seed))))
        return
    rows = ["| Data | Hidden layers, epochs | gpublas | MLPClassifier | Ratio |", "|---|---|---|---|---|"]
    for task, (_, hidden, epochs) in TASKS.items():
        runs: dict[str, list[Any]] = {"gpublas": [], "sklearn": []}
        for seed in range(arguments.rounds):
            for library, results in runs.items():
                command = [sys.executable, "-m", "bench.estimators", "--worker", task, library, str(seed)]
                results.append(json.loads(subprocess.check_output(command, env=environment("cpu", usableCores()))))
        medians = [list(map(statistics.median, zip(*results, strict=True))) for results in runs.values()]
        cells = " | ".join(f"{seconds:.2f} s, {accuracy:.1%}" for seconds, accuracy in medians)
        rows.append(f"| {task} | {hidden}, {epochs} | {cells} | {medians[1][0] / medians[0][0]:.1f}× |")
    page.show("estimators", "\n".join(rows), "cpu", usableCores(), arguments.publish)


if __name__ == "__main__":
    main()

"""What optimizers, costs and training loops are built on. `layers` is the usual way to use it."""

from gpublas.training._averages import moveAverage
from gpublas.training._costs import scaled, tally
from gpublas.training._feeding import Tray, turnsToHost
from gpublas.training._parameters import Parameter, Progress
from gpublas.training._streams import Bookmark, positionOf, seek
from gpublas.training._updates import Updater, stateCount

__all__ = [
    "Bookmark",
    "Parameter",
    "Progress",
    "Tray",
    "Updater",
    "moveAverage",
    "positionOf",
    "scaled",
    "seek",
    "stateCount",
    "tally",
    "turnsToHost",
]

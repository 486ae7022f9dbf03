"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Group = tuple[int, int]  # a control group's device and inode: containers each see their own under the same path


class Allowance(NamedTuple):
    """What a process may use: the cores of its affinity mask, and the quota of each control group round it."""

    cores: set[int]
    quotas: dict[Group, int]


def affinity() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def allowance(root: Path = Path("/")) -> Allowance:
    """This process's, with the quotas found in the file system at `root`."""
    return Allowance(affinity(), dict(_quotas(root)))


def usableCores(root: Path = Path("/"), sharers: Sequence[Allowance] = ()) -> int:
    """The size of the affinity mask, capped by OMP_NUM_THREADS and the CPU quotas.

    `sharers` describes the processes that share the machine, this one among them. Each core and each quota is divided
    equally among those that have it.
    """
    own = allowance(root)
    cores = math.fsum(1 / max(1, sum(core in other.cores for other in sharers)) for core in own.cores)
    shares = [quota // max(1, sum(group in other.quotas for other in sharers)) for group, quota in own.quotas.items()]
    return max(1, min([math.floor(round(cores, 6)), *shares, *_openMpLimit()]))


def _openMpLimit() -> Iterator[int]:
    """Process pools set it so that their workers share the machine. A value that is no count is not ours to refuse."""
    with suppress(ValueError):
        if (count := int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])) > 0:  # the outermost of a list
            yield count


def _quotas(root: Path) -> Iterator[tuple[Group, int]]:
    """Each control group round this process that has a quota, and that quota in cores."""
    for folder, files in _controlGroups(root):
        with suppress(OSError, ValueError):  # a level that is not mounted, or a quota of "max"
            quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
            if quota > 0:
                status = folder.stat()
                yield (status.st_dev, status.st_ino), math.ceil(quota / period)


def _controlGroups(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that may be such a group, and the files there that hold a quota and its period."""
    top = root / "sys/fs/cgroup"
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
        cpuMounts = [mount for mount in top.iterdir() if "cpu" in mount.name.split(",")]  # such as cpu,cpuacct
    except OSError:
        return
    for membership in memberships:
        controllers, _, name = membership.partition(":")[2].partition(":")
        if not controllers:  # version 2
            mounts, files = [top], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts, files = cpuMounts, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        yield from ((mount / level, files) for mount in mounts for level in (group, *group.parents))

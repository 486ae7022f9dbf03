"""Real MPI jobs. Starting one is slow, so each runs a script of many checks, and any rank's failure fails the job."""

import re
from pathlib import Path

import pytest

from gpublas._backends.cpu import cores
from layers import SGD, Linear, loadCheckpoint
from tests.support import ROOT, python

HERE = Path(__file__).parent


@pytest.mark.parametrize("ranks", [0, 3])
def test_collectives(job, ranks):
    done = job(ranks, HERE / "collectives.py", ranks or 1, GPUBLAS_NUM_THREADS="", OMP_NUM_THREADS="")
    assert done.stdout.count("done") == (ranks or 1)


def test_two_ranks_and_then_three_train_as_one_process(job, tmp_path):
    for epochs, ranks in enumerate((2, 3), 1):
        assert job(ranks, HERE / "training.py", tmp_path, epochs).stdout.count("done") == ranks


@pytest.mark.parametrize("script", ["collectives.py", "training.py"])
def test_cuda_goes_through_pinned_memory(job, cuda, script):
    assert job(2, HERE / script, 2, GPUBLAS_DEVICE="cuda", CUDASIM_DEVICES="2").stdout.count("done") == 2


def test_a_cuda_aware_mpi_gets_device_addresses(job, sim):
    code = """
import numpy as np, gpublas
from gpublas import gpuarray
group = gpublas.distributed.init(cudaAware=True)
x = gpuarray.ones(5)
seen = []
class Recorder:  # this MPI could not read the address
    def __getattr__(self, name, comm=group._job.comm):
        return getattr(comm, name)
    def Allreduce(self, source, target, op):
        seen.append((target[0].address, len(target[0])))
group._job.comm = Recorder()
group.allReduce(x)
assert seen == [(x.ptr, 20)]
"""
    job(2, "-c", code, GPUBLAS_DEVICE="cuda")


FAULTY = """
import os, signal, sys, gpublas, layers
group, net = gpublas.distributed.init(), layers.Linear(300, 300)
optimizer = layers.DistributedOptimizer(layers.SGD(0.1), group).setupOn(net)
for step in range(10):
    if group.rank == 1 and step == 3:
        {}
    optimizer.update()
    layers.saveCheckpoint(sys.argv[1], net, optimizer)
"""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('lost')", r"KeyError: 'lost'.*rank 1 of 2 failed"),
        ("sys.exit(0)", r"rank 1 of 2 has exited while rank 0 is at DistributedOptimizer.update"),
        ("os.kill(os.getpid(), signal.SIGKILL)", r"(?i)signal 9|killed"),
    ],
    ids=["exception", "exit", "kill"],
)
def test_a_fault_ends_the_job_and_leaves_the_checkpoint_whole(job, tmp_path, fault, message):
    done = job(2, "-c", FAULTY.format(fault), tmp_path / "run", check=False, timeout=60)
    assert done.returncode != 0
    assert re.search(message, done.stdout + done.stderr, re.DOTALL)
    loadCheckpoint(tmp_path / "run", Linear(300, 300), optimizer := SGD(1))
    assert optimizer.learnRate == 0.1


def test_an_exception_before_init_ends_the_job(job, tmp_path):
    code = "import gpublas, os, sys; os.mkdir(sys.argv[1]); gpublas.distributed.init()"  # only one rank can make it
    done = job(2, "-c", code, tmp_path / "folder", check=False, timeout=60)
    assert done.returncode != 0
    assert "FileExistsError" in done.stderr


CHILDREN = """
import os, shlex, subprocess, sys, gpublas
child = [sys.executable, "-c", "import gpublas; raise KeyError"]
statuses = [subprocess.run(child).returncode]
if not (fork := os.fork()):
    raise KeyError
statuses.append(os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
if gpublas.distributed.init().rank == 0:  # unlike subprocess, this hands on the open files
    print(*statuses, os.waitstatus_to_exitcode(os.system(shlex.join(child))))
"""


def test_a_ranks_child_is_no_rank_and_fails_with_status_1(job):
    assert job(2, "-c", CHILDREN).stdout == "1 1 1\n"


@pytest.mark.parametrize("descriptor", [{}, {"PMI_FD": "2"}, {"PMI_FD": "99"}, {"PMI_FD": "x"}], ids=str)
def test_the_launchers_variables_alone_do_not_make_a_rank(descriptor):
    assert python("import gpublas; raise KeyError", check=False, PMI_SIZE="2", **descriptor).returncode == 1


@pytest.mark.parametrize(
    ("ranks", "variables", "message"),
    [
        (0, {"SLURM_STEP_NUM_TASKS": "8"}, r"started 8 processes, but each is alone.*srun --mpi"),
        (0, {"OMPI_COMM_WORLD_SIZE": "2"}, r"started 2 processes, but each is alone.*mpiexec"),
        (0, {"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "8"}, None),
        (1, {"SLURM_STEP_NUM_TASKS": "8"}, None),
    ],
    ids=["srun", "another MPI", "one task of an allocation", "mpiexec inside a step"],
)
def test_processes_that_cannot_see_each_other_are_refused(job, ranks, variables, message):
    done = job(ranks, "-c", "import gpublas; gpublas.distributed.init()", check=not message, **variables)
    assert not message or (done.returncode == 1 and re.search(message, done.stderr))


def test_the_documented_open_mpi_commands_leave_the_ranks_unbound():
    rows = re.findall(r"(?m)^\|[^|]*Open MPI \| `(.*)` \|$", (ROOT / "docs/distributed.md").read_text("utf-8"))
    assert rows and all("--bind-to none" in command for command in rows)


def test_the_documented_script_runs(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs/distributed.md").read_text("utf-8"), re.M | re.S))
    assert job(2, "-c", code).stdout.count("error") == 1


def test_the_benchmark_checks_its_result_and_reports(job):
    done = job(0, "-m", "bench.distributed", "--tiny", "--rounds=1", "--blocks=1", "--systems=gpublas")
    assert re.search(r"gpublas.*\| \d+\.\d\d× \|", done.stdout)


def test_mpi4py_is_needed_only_by_init():
    done = python("""
        import sys, gpublas
        assert "gpublas.distributed" not in sys.modules
        import layers
        assert "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        try:
            gpublas.distributed.init()
        except ImportError as error:
            print(error)
    """)
    assert "pip install 'gpublas[mpi]'" in done.stdout


def test_ranks_share_the_cores_that_their_masks_have_in_common(monkeypatch, tmp_path):
    own = set(range(6))
    monkeypatch.setattr(cores, "affinity", lambda: own)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    others = {6: [{6, 7}], 3: [own], 2: [own, own], 5: [{4, 5, 6}], 1: [own] * 9}
    for share, masks in others.items():
        assert cores.usableCores(tmp_path, [cores.Allowance(mask, {}) for mask in (own, *masks)]) == share

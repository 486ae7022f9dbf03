"""Builds the stand-in into the user's cache, and gives the environment that selects it."""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
NATIVE = HERE / "native"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpublas" / "cudasim"
KERNEL_FILES = sorted(path for path in (HERE / "hostbuild").iterdir() if path.is_file())
PACKAGES = ["pycuda", "cuda.bindings", "cuda.pathfinder"]
HEADERS = ["cuda.h", "crt/host_defines.h", "nv/target", "cublas_v2.h", "cusolverDn.h", "nvrtc.h", "cudnn_version.h"]


class Unavailable(Exception):
    """This machine lacks something that the stand-in needs."""


def findPackage(name):
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        spec = None
    if spec is None:
        raise Unavailable(f"{name} is not installed")
    return spec


def cudaMajor():
    return int(importlib.metadata.version("cuda-bindings").partition(".")[0])


def shipped(file):
    """A file of NVIDIA's wheels. CUDA 13's share a folder, and CUDA 12's and cuDNN have one each."""
    roots = findPackage("nvidia").submodule_search_locations
    folders = [folder for root in roots for folder in Path(root).resolve().iterdir() if (folder / file).exists()]
    if not folders:
        raise Unavailable(f"no wheel of NVIDIA's with {file} is installed")
    return min(folders, key=lambda folder: (folder.name == "cu13") != (cudaMajor() == 13)) / file


def realLibraries():
    versions = {"cublas": cudaMajor(), "nvrtc": cudaMajor(), "cudnn": 9, "cusolver": cudaMajor() - 1}
    return {name: shipped(f"lib/lib{name}.so.{major}") for name, major in versions.items()}


def digest(files, *words):
    return hashlib.sha256(repr([[file.read_bytes() for file in files], words]).encode()).hexdigest()[:16]


def output(*command, input=None):
    done = subprocess.run([str(word) for word in command], input=input, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"building the stand-in failed: {done.args}\n{done.stderr}")
    return done.stdout


def exports(library):
    return set(re.findall(r" T (cu\w+)", output("nm", "--dynamic", "--defined-only", library)))


def stubs(names, status):
    """C for functions that fail, and say so."""
    lines = [f'int {name}(void) {{ return simMissing("{name}", {status}); }}' for name in sorted(names)]
    return "\n".join(["int simMissing(const char*, int);", *lines])


def compileAll(folder, headers, real):
    header = output("g++", "-E", "-P", "-x", "c++", headers["cuda.h"])
    errors = re.findall(r"\b(CUDA_(?:ERROR_)?(\w+))\s*=", re.search(r"enum cudaError_enum {.*?}", header, re.S)[0])
    rows = [f'{{{name}, {{"{name}", "{words.lower().replace("_", " ")}"}}}},\n' for name, words in errors]
    (folder / "errors.inc").write_text("".join(rows))
    realNvrtc = real["nvrtc"]

    def compileOne(source):
        flags = ["-std=c++17", "-O3" if source.stem in ("convolve", "gemm", "threads") else "-O1", "-fPIC", "-Wall"]
        flags += ["-fno-semantic-interposition", "-fcf-protection=none", "-Wno-deprecated-declarations"]
        flags += [f'-DBUILD_FOLDER="{folder}"', f'-DREAL_NVRTC="{realNvrtc}"', "-I", folder]
        flags += ["-isystem" + str(path).removesuffix(name) for name, path in headers.items()]
        output("g++", *flags, "-c", source, "-o", folder / f"{source.stem}.o")

    def link(name, *inputs, source="", soname=None):
        flags = ["-shared", "-fPIC", "-Wl,--no-as-needed,-Bsymbolic-functions,-rpath,$ORIGIN", "-o", folder / name]
        output(
            "g++", *flags, "-Xlinker", f"-soname={soname or name}", "-x", "c", "-", "-x", "none", *inputs, input=source
        )
        return folder / name

    def objects(*names):
        return [folder / f"{name}.o" for name in names]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compileOne, NATIVE.glob("*.cpp")))
    core = link("libcudasim.so", *objects("driver", "memory", "streams", "modules", "threads"), "-ldl", "-pthread")
    link("core.so", soname=core.name)  # an empty one, which kernels link against much faster

    def replace(name, parts, notSupported):
        modelled = link(f"libcudasim{name}.so", *objects(*parts), core)
        missing = exports(real[name]) - exports(modelled)
        return link(real[name].name, modelled, core, source=stubs(missing, notSupported))

    cublas, cudnn = replace("cublas", ["cublas", "gemm", "dense"], 15), replace("cudnn", ["cudnn", "convolve"], 3000)
    cusolver = replace("cusolver", ["cusolver", "dense"], 9)
    # The real NVRTC has our library's name, so ours must depend on it by path.
    nvrtc = link(realNvrtc.name, *objects("nvrtc"), link("path.so", soname=realNvrtc), "-ldl")
    for builtins in realNvrtc.parent.glob("libnvrtc-builtins.so*"):  # NVRTC does not find them itself under ASan
        (folder / builtins.name).unlink(missing_ok=True)
        (folder / builtins.name).symlink_to(builtins)
    # A driver also keeps the earlier versions of its functions, which pycuda is linked against.
    header += output("g++", "-E", "-P", "-x", "c++", "-D__CUDA_API_VERSION_INTERNAL", headers["cuda.h"])
    declared = {
        *re.findall(r"CUresult\s+(cu\w+)\s*\(", header),
        "cuProfilerInitialize",
        "cuProfilerStart",
        "cuProfilerStop",
    }
    # Loading the driver loads the others, and cuda-pathfinder prefers a loaded library to a wheel's.
    link("libcuda.so.1", core, cublas, cudnn, cusolver, nvrtc, source=stubs(declared - exports(core), 801))
    (folder / "hostbuild").mkdir(exist_ok=True)
    for file in KERNEL_FILES:
        shutil.copy(file, folder / "hostbuild")


def build():
    """The folder of an up-to-date stand-in."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable(f"it needs Linux on x86-64, and this is {sys.platform} on {platform.machine()}")
    if " fma " not in Path("/proc/cpuinfo").read_text():
        raise Unavailable("it needs a processor with FMA")
    import fcntl

    for tool in ("g++", "nm"):
        if not shutil.which(tool):
            raise Unavailable(f"{tool} is not installed")
    for package in PACKAGES:
        findPackage(package)
    headers, real = {name: shipped(f"include/{name}") for name in HEADERS}, realLibraries()
    sources = [*sorted(NATIVE.iterdir()), *KERNEL_FILES, Path(__file__), *headers.values()]
    folder = CACHE / f"driver-{digest(sources, real)}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            compileAll(folder, headers, real)
            (folder / "done").touch()
    return folder


def environment(base=os.environ):
    """`base`, with the variables that put a process and its children on the stand-in."""
    folder, result = build(), withoutStandin(base)
    kernels = CACHE / f"kernels-{digest(KERNEL_FILES)}"
    kernels.mkdir(exist_ok=True)
    result |= {"CUDASIM_FOLDER": str(folder), "CUDASIM_KERNELS": str(kernels), "CUDASIM_PYTHON": sys.executable}
    result["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(folder), result.get("LD_LIBRARY_PATH")]))
    # The stand-in's cubins carry their PTX, so they are kept apart from those of a real GPU.
    result["GPUBLAS_CACHE_DIR"] = str(CACHE / f"cubins-{digest([NATIVE / 'image.h', NATIVE / 'nvrtc.cpp'])}")
    if base.get("CUDASIM_SANITIZE"):
        libraries = [output("g++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
        result["LD_PRELOAD"] = " ".join(libraries)
        result["ASAN_OPTIONS"] = "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0"
    return result


def withoutStandin(base=os.environ):
    """`base`, for a child that is to see the machine's own libraries."""
    result = dict(base)
    if folder := result.pop("CUDASIM_FOLDER", None):
        paths = [path for path in result.pop("LD_LIBRARY_PATH", "").split(os.pathsep) if path not in ("", folder)]
        if paths:
            result["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
        if result.get("GPUBLAS_CACHE_DIR", "").startswith(str(CACHE)):
            result["GPUBLAS_CACHE_DIR"] = str(CACHE / "cubins-plain")
    return result


def main(command):
    if not command:
        sys.exit("usage: tests/cudasim/run COMMAND...")
    try:
        variables = environment() | {"GPUBLAS_DEVICE": "cuda"}
        variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        os.execvpe(command[0], command, variables)
    except Unavailable as reason:
        sys.exit(f"The CUDA stand-in cannot be built: {reason}. `make test` installs the packages that it needs.")
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Builds one kernel for the host: hostbuild PTX NAME LIBRARY. The stand-in runs its copy of this folder.

If the kernel cannot be translated, the status is 2, and the reason takes the place of the text in the file PTX.
"""

import hashlib
import os
import sys

from kernel import Kernel
from syntax import Unsupported

HERE = os.path.dirname(os.path.abspath(__file__))
HEADERS = ("abi.h", "runtime.h")
# No multiply and add are fused here but those that the PTX fuses. Optimising would cost more time than it saves.
FLAGS = """-std=gnu11 -O0 -w -pipe -fPIC -shared -s -nostdinc -nostdlib -fvisibility=hidden -fno-plt -mfma
    -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-math-errno -fno-stack-protector -fcf-protection=none
    -fno-asynchronous-unwind-tables -fno-use-linker-plugin -ftrack-macro-expansion=0"""


def read(path):
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def compileC(source, library):
    partial = f"{library}.{os.getpid()}"
    with open(f"{partial}.c", "w") as file:
        file.write(source)
    command = ["g++", *FLAGS.split(), "-include", f"{HERE}/runtime.h", "-o", partial, "-x", "c", f"{partial}.c"]
    command += ["-Wl,--no-as-needed", f"-L{os.path.dirname(HERE)}", "-l:core.so", "-lgcc"]
    environment = {key: text for key, text in os.environ.items() if key != "LD_PRELOAD"}
    _, status = os.waitpid(os.posix_spawnp("g++", command, environment), 0)
    os.unlink(f"{partial}.c")
    if status:
        sys.exit(1)
    os.replace(partial, library)


def main(ptxPath, name, library):
    source = Kernel(read(ptxPath), name).source()
    # The folder of LIBRARY changes with every edit of these files. The one beside it outlives those that change no C.
    key = hashlib.sha256(repr([source, FLAGS, [read(f"{HERE}/{header}") for header in HEADERS]]).encode()).hexdigest()
    built = os.path.join(os.path.dirname(os.path.dirname(library)), "built", f"{key[:32]}.so")
    os.makedirs(os.path.dirname(built), exist_ok=True)
    if not os.path.exists(built):
        compileC(source, built)
    os.symlink(built, f"{library}.{os.getpid()}")
    os.replace(f"{library}.{os.getpid()}", library)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Unsupported as reason:
        with open(sys.argv[1], "w") as file:
            file.write(str(reason))
        sys.exit(2)

# Each target makes .venv and installs what it needs. They assume Python 3.11 or newer, make and a C++ compiler.

PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
PIP := $(PY) -m pip install --quiet --disable-pip-version-check
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
HAS_GPU := $(PY) -c "import sys; from gpublas._backends.cuda import gpuPresent; sys.exit(not gpuPresent())"

# The major version of CUDA that fits the driver, the GPUs and the Python $(1). CUDA_MAJOR=12 or 13 overrides it.
FITTING := "from gpublas._backends.cuda import fittingToolkit; print(fittingToolkit())"
cudaOf = $(or $(CUDA_MAJOR),$(shell $(1) -P -c $(FITTING)))
# The name of the extra $(2) for that version: cuda or cuda12, and so on.
extraOf = $(2)$(filter-out 13,$(call cudaOf,$(1)))
stampOf = $(VENV)/$(call extraOf,$(PY),$(1)).stamp

# What CI runs with CUDA 12: the bindings, the compiler, the backend, cuSOLVER, cuDNN, and training on a V100.
CUDA12_TESTS := $(addprefix tests/backends/test_cuda_,$(addsuffix .py,probe libraries compiler backend lapack twelve)) \
	tests/layers/test_convolution_cudnn.py

# An aarch64 Python for `arm-check`. It lacks MPI, whose launcher could not start emulated processes.
ARM ?= $(VENV)-arm
ARM_PYTHON := 3.11
ARM_PACKAGES := numpy ml_dtypes safetensors tqdm pytest pytest-xdist hypothesis array-api-strict huggingface_hub \
	"tokenizers<1" jinja2 scikit-learn matplotlib pandas onnx onnxruntime
# What it runs by default: every kernel, the elementary functions, conversions, and products on several threads.
ARM_TESTS := tests/test_bench.py::test_case_matches_its_reference tests/blas/test_reductions.py tests/maths \
	$(addprefix tests/arrays/test_,array.py random.py sorting.py) tests/extend/test_dlpack.py tests/layers/test_rnn_fused.py \
	tests/backends/test_cpu_gemm.py::testEachKindOfShapeIsRightAndTheSameOnAnyThreads

.PHONY: demo test test-cuda12 check-cuda12 lint sanitize package-check models-check bench gpu-install gpu-kit gpu-check
.PHONY: docs wheel arm-check build gpu-extras cpu-install clean

demo: $(VENV)/examples.stamp gpu-extras
	$(PY) examples/digits.py

# CUDA's tests use a GPU where there is one, and otherwise the stand-in, which needs Linux on x86-64.
test: $(VENV)/dev.stamp build
	@if [ "$$(uname -sm)" = "Linux x86_64" ]; then $(MAKE) -s $(call stampOf,standin); else $(MAKE) -s gpu-extras; fi
	$(PY) -m pytest $(PARALLEL) $(ARGS)

# The same with the cuda12 extra, in an environment of its own. The stand-in then reports a CUDA 12.0 driver.
test-cuda12:
	@CUDASIM_DRIVER_VERSION=12000 $(MAKE) -s test VENV=$(VENV)-cuda12 CUDA_MAJOR=12

check-cuda12:
	@$(MAKE) -s test-cuda12 ARGS="$(CUDA12_TESTS)"

# Needs Linux on x86-64 and g++, as the stand-in does.
sanitize: $(VENV)/dev.stamp build
	@$(MAKE) -s $(call stampOf,standin)
	$(PY) -m tests.sanitize $(PARALLEL) $(ARGS)

package-check: $(VENV)/dev.stamp
	$(PY) -m pytest --noconftest -rsP tests/packaging/check.py $(PARALLEL) $(ARGS)

# For PYTHON, which may be a version: 3.14.
wheel: $(VENV)/wheel.stamp
	$(PY) -m tests.packaging.manylinux "$(PYTHON)"

# Cross-builds for aarch64, and runs the CPU tests under emulation. It needs micromamba, and Debian's
# g++-aarch64-linux-gnu and qemu-user. ARGS chooses other tests; all of them, ARGS=tests, take hours.
arm-check: $(ARM)/bin/emulated
	$(ARM)/bin/emulated setup.py --quiet build_ext --inplace
	$(ARM)/bin/emulated -m pytest -p tests.onebackend --backend cpu $(PARALLEL) $(or $(ARGS),$(ARM_TESTS))

# Downloads 3 GB of published models, and compares them with transformers, in an environment of its own.
# PEER=some/python uses one that has the models-check extra already, and needs the extension to be built here.
models-check:
ifndef PEER
	@$(MAKE) -s $(VENV)-models/models-check.stamp build VENV=$(VENV)-models
endif
	$(or $(PEER),$(VENV)-models/bin/python) -m pytest --noconftest -q -s tests/models/check.py $(ARGS)

# The manual, and a reference from the docstrings, as a searchable site.
docs: $(VENV)/docs.stamp build
	$(PY) -m sphinx --quiet --fail-on-warning --conf-dir docs/site . build/docs
	@echo "Open build/docs/index.html"

lint: $(VENV)/dev.stamp
	$(PY) -m ruff check .
	$(PY) -m mypy

bench: $(VENV)/bench.stamp gpu-extras
	-@$(PIP) --no-deps openvino
	@if $(HAS_GPU); then $(MAKE) -s $(call stampOf,cudnn) && $(PIP) cupy-cuda$(call cudaOf,$(PY))x; fi
	$(PY) -m bench $(ARGS)

# Into PYTHON's own environment, not .venv. The first install supplies the code that chooses the extra.
gpu-install: cpu-install
	$(PYTHON) gpublas/_backends/buildpycuda.py
	$(PYTHON) -m pip install ".[$(call extraOf,$(PYTHON),cudnn)]"

cpu-install:
	$(PYTHON) -m pip install .

# For a machine with a GPU and no network (docs/gpu.md). These two make no .venv, and PYTHON may be a version: 3.12.
gpu-kit:
	@sh tests/gpucheck/withpython "$(PYTHON)" -m tests.gpucheck.kit

gpu-check:
	@sh tests/gpucheck/withpython "$(PYTHON)" -m tests.gpucheck $${OUT:+--out "$$OUT"} $(ARGS)

# Recompiles only what has changed.
build: $(VENV)/package.stamp
	@$(PY) setup.py --quiet build_ext --inplace

gpu-extras: build
	@if $(HAS_GPU); then $(MAKE) -s $(call stampOf,cuda); fi

clean:
	rm -rf $(VENV) $(VENV)-cuda12 $(VENV)-models $(VENV)-arm build dist *.egg-info gpublas/_core/*.so gpublas/_backends/cpu/*.so

$(PY):
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'gpublas needs Python 3.11 or newer: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/package.stamp: pyproject.toml | $(PY)
	@echo "Building gpublas, which takes a few minutes the first time"
	$(PIP) "setuptools>=77" --editable .
	@touch $@

# pip alone cannot build pycuda where there is no CUDA toolkit.
$(foreach extra,cuda cudnn standin,$(VENV)/$(extra).stamp $(VENV)/$(extra)12.stamp): $(VENV)/pycuda.stamp
$(VENV)/pycuda.stamp: | $(PY)
	$(PY) gpublas/_backends/buildpycuda.py
	@touch $@

$(ARM)/bin/emulated: | $(PY)
	@for tool in micromamba aarch64-linux-gnu-g++ qemu-aarch64; do \
		command -v $$tool >/dev/null || { echo "arm-check needs $$tool, which is not on the PATH" >&2; exit 1; }; done
	micromamba create --quiet --yes --prefix $(abspath $(ARM)) --platform linux-aarch64 \
		--override-channels --channel conda-forge python=$(ARM_PYTHON) setuptools
	$(PIP) --target $(ARM)/lib/python$(ARM_PYTHON)/site-packages --upgrade --python-version $(ARM_PYTHON) --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 $(ARM_PACKAGES)
	cp tests/arm/emulated $@

# An extra of pyproject.toml.
$(VENV)/%.stamp: $(VENV)/package.stamp
	$(PIP) --no-build-isolation --editable ".[$*]"
	@touch $@

# Every target but install, uninstall and those for a GPU makes and uses a virtual environment of its own.
PYTHON ?= python3
VENV := .venv
DEMO_VENV := .venv-demo
BENCH_VENV := .venv-bench
TENSORFLOW_VENV := .venv-tensorflow
TORCH_VENV := .venv-torch
LOWEST_VENV := .venv-lowest
WHEELS := build/wheels
WINDOWS := build/windows
# The folders that pyproject.toml installs under `ngraph`.
FOLDERS := $(shell sed -n 's/^"ngraph\.[a-z]*" = "\(.*\)"/\1/p' pyproject.toml)
FUZZ := OPENBLAS_NUM_THREADS=1 PYTHONPATH=test/helpers
QUICK_TESTS := test/api test/compiler test/project test/frontends/neon test/frontends/onnx/test_onnx_files.py \
	$(patsubst %,test/runtime/test_%.py,cache saved_format text_files warm_start) \
	$(patsubst %,--ignore-glob '*/test_%.py',backward_kernels contractions examples gradients neon_examples pitfalls)
LOWEST_TESTS := cache commands cuda_binaries cupy_driver keras keras_files mpi neon_saver neon_training numerics \
	onnx_math pytorch saved_format tensorflow_files view

.PHONY: demo lit check test test-torch test-windows windows-install conformance lowest fuzz gpu-check gpu-wheels doc reference style fixstyle view bench install uninstall clean

demo: $(DEMO_VENV)/installed
	$(DEMO_VENV)/bin/python examples/demo.py

# Tests start Python many times, which must not compile the source anew where it may write no bytecode.
lit: $(VENV)/installed
	$(VENV)/bin/python -m compileall -q ngraph $(FOLDERS)
	$(VENV)/bin/lit --succinct --verbose test/filecheck

# The quick run leaves out the emulator, the fuzzers, the importers' operators and the slowest files.
check: lit
	$(VENV)/bin/pytest -q -n auto -m 'not long' --verify-one-in 8 --devices cpu $(QUICK_TESTS)

test: lit
	$(VENV)/bin/pytest -q -n auto -m 'not long' --verify-one-in 4

# torch is too large for the dev extra, so what needs it has an environment of its own.
test-torch: $(TORCH_VENV)/installed
	$(TORCH_VENV)/bin/python -m pytest -q -n auto -m 'not long' --verify-one-in 4 test/frontends/pytorch

# `make test` takes a sample of ONNX's node suite, of the emulator's tests, and of verifying after each pass.
# What needs torch runs in the benchmarks' environment, and what needs TensorFlow in one of its own.
conformance: $(VENV)/installed $(BENCH_VENV)/installed $(TENSORFLOW_VENV)/installed
	$(VENV)/bin/pytest -q -n auto
	$(VENV)/bin/python test/helpers/conformance.py
	$(VENV)/bin/python test/helpers/conformance.py --device cuda-emulator
	$(VENV)/bin/pytest -q -n auto -m on_devices --devices cuda-emulator,cuda-emulator:reverse
	$(MAKE) fuzz ARGS='--device cuda-emulator --count 500'
	$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_quantized.py --device cuda-emulator --count 200
	$(BENCH_VENV)/bin/python -m pytest -q test/frontends/pytorch test/frontends/onnx/test_onnx_optimized_models.py
	$(BENCH_VENV)/bin/python test/helpers/torch_operators.py --gradient-samples 12 --table docs/pytorch-operators.md
	$(BENCH_VENV)/bin/python benchmarks/real_models.py
	NGRAPH_TRAIN_EXAMPLES=1 $(VENV)/bin/pytest -q test/frontends/neon/test_neon_examples.py
	LOAD_ROUNDS=10 $(VENV)/bin/pytest -q test/runtime/test_load.py
	STEPS=50 $(VENV)/bin/pytest -q test/runtime/test_mpi.py
	$(FUZZ) $(VENV)/bin/mpiexec -n 3 $(VENV)/bin/python test/fuzz/fuzz_ranks.py
	$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_profile.py
	if command -v node && command -v wasm-ld; then $(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_export.py; fi
	$(VENV)/bin/python test/helpers/tensorflow_cases.py
	$(TENSORFLOW_VENV)/bin/python -m pytest -q -W ignore test/frontends/*/test_*_oracle*.py \
		test/project/test_third_party_tensorflow.py
	$(TENSORFLOW_VENV)/bin/python benchmarks/keras_applications.py
	$(MAKE) lowest
	$(MAKE) test-windows

# Random programs, quantized products, wrong arguments, then damaged files.
# With ARGS it is programs alone: '--start 5000 --count 200', or '--seed 7'.
fuzz: $(VENV)/installed
	$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz.py $(ARGS)
	$(if $(ARGS),,$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_quantized.py)
	$(if $(ARGS),,$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_arguments.py)
	$(if $(ARGS),,$(FUZZ) $(VENV)/bin/python test/fuzz/fuzz_files.py)

# The oldest versions that pyproject.toml allows, with a sample of the tests of each package and extra.
lowest: $(LOWEST_VENV)/installed
	$(LOWEST_VENV)/bin/python -m pytest -q -m 'not long' --devices cpu --verify-one-in 8 -W ignore::DeprecationWarning \
		$(wildcard $(LOWEST_TESTS:%=test/*/test_%.py) $(LOWEST_TESTS:%=test/*/*/test_%.py))
	$(LOWEST_VENV)/bin/python test/helpers/conformance.py 'attention|rotary'
	$(LOWEST_VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/generator . build/doc-lowest

# The built wheel, installed by pip in a Windows Python under Wine. It needs wine, binutils and micromamba.
# Wine 8 lacks functions that Python 3.12 calls.
WINE_PYTHON := test/helpers/wine_python.sh
WINE_PIP := $(WINE_PYTHON) -m pip install --quiet --no-index --no-compile --find-links $(WINDOWS)/wheels
WINDOWS_TEST_PACKAGES := colorama filecheck gguf h5py huggingface_hub hypothesis jinja2 lit matplotlib onnxruntime \
	pytest pytest-xdist scipy tensorboard "tokenizers<1"
test-windows: windows-install $(BENCH_VENV)/installed
	$(BENCH_VENV)/bin/python test/helpers/windows_models.py record $(WINDOWS)
	$(WINE_PYTHON) test/helpers/windows_models.py check $(WINDOWS)
	$(WINE_PYTHON) -c 'from lit.main import main; main()' --succinct --verbose test/filecheck
	$(WINE_PYTHON) -m pytest -q -n 2 -m 'not long' --verify-one-in 8 --devices cpu $(QUICK_TESTS)

windows-install: $(WINDOWS)/installed
	rm -rf build/lib $(WINDOWS)/wheels/ngraph* $(WINDOWS)/python/Lib/site-packages/ngraph*
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(WINDOWS)/wheels .
	$(WINE_PIP) ngraph-compiler

$(WINDOWS)/installed: $(VENV)/installed
	rm -rf $(WINDOWS) && mkdir -p $(WINDOWS)
	micromamba create --yes --quiet --platform win-64 --prefix $(abspath $(WINDOWS))/python --channel conda-forge python=3.11
	$(PYTHON) test/helpers/requirements.py core > $(WINDOWS)/requirements.txt
	$(VENV)/bin/python -m pip download --quiet --dest $(WINDOWS)/wheels --only-binary :all: --platform win_amd64 \
		--python-version 3.11 --constraint constraints.txt --requirement $(WINDOWS)/requirements.txt $(WINDOWS_TEST_PACKAGES)
	$(VENV)/bin/python -m pip install --quiet --target $(WINDOWS)/python/Lib/site-packages pip
	$(WINE_PIP) $(WINDOWS_TEST_PACKAGES)
	@# Wine 8 lacks the source of random numbers that wheels from Rust use, so an older one stands in for it.
	echo 'EXPORTS ProcessPrng=advapi32.SystemFunction036' > $(WINDOWS)/random.def
	ld -m i386pep --shared --entry 0 $(WINDOWS)/random.def -o $(WINDOWS)/python/bcryptprimitives.dll
	touch $@

# It needs no network, and ngraph need not be installed. Any wheels from gpu-wheels go ahead of $(PYTHON)'s own packages.
GPU_PYTHON = PYTHONPATH=$(CURDIR):$(abspath $(WHEELS)-installed) $(PYTHON)
gpu-check:
	rm -rf $(WHEELS)-installed
	$(if $(wildcard $(WHEELS)/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --target $(WHEELS)-installed $(WHEELS)/*.whl)
	$(GPU_PYTHON) -c 'import ngraph as ng; ng.transformers.make_transformer_factory("cuda")()'
	HF_HUB_OFFLINE=1 timeout 200 env $(GPU_PYTHON) -m pytest -q -n 8 -m on_devices --devices cuda \
		$$(grep -rl --include='test_*.py' mark.on_devices test); tests=$$?; \
	timeout 260 env $(GPU_PYTHON) benchmarks/gpu.py --seconds 240 && exit $$tests

# The dependencies, and what the tests run on and compare with. llvmlite is as large as all of them, and serves only the CPU.
GPU_PYTHON_VERSION ?= 3.12
GPU_ARCHITECTURE ?= x86_64
gpu-wheels:
	rm -rf $(WHEELS) && mkdir -p $(WHEELS)
	$(PYTHON) test/helpers/requirements.py core --without llvmlite > $(WHEELS)/requirements.txt
	$(PYTHON) -m pip download --quiet --dest $(WHEELS) --only-binary :all: --python-version $(GPU_PYTHON_VERSION) \
		--platform manylinux_2_28_$(GPU_ARCHITECTURE) --platform manylinux2014_$(GPU_ARCHITECTURE) \
		--constraint constraints.txt --requirement $(WHEELS)/requirements.txt hypothesis onnxruntime pytest pytest-xdist
	du -sh $(WHEELS)

reference: $(VENV)/installed
	$(VENV)/bin/python docs/generator/reference.py
	$(VENV)/bin/python docs/generator/interface.py > test/public_interface.txt

# It builds from scratch, since Sphinx warns only of the pages that it reads anew.
doc: $(VENV)/doc-installed
	rm -rf build/doc
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --nitpicky --conf-dir docs/generator . build/doc

style: $(VENV)/installed view
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	cd build/view && ../../$(VENV)/bin/mypy --config-file ../../pyproject.toml -p ngraph

fixstyle: $(VENV)/installed
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format

# The package as it is installed, for mypy and editors, which cannot follow pyproject.toml's folder mapping.
view:
	@rm -rf build/view/ngraph && mkdir -p build/view/ngraph
	@ln -s $(addprefix ../../../,$(filter-out %__pycache__,$(wildcard ngraph/*)) $(FOLDERS)) build/view/ngraph/

bench: $(BENCH_VENV)/installed
	$(BENCH_VENV)/bin/python benchmarks/networks.py
	$(BENCH_VENV)/bin/python benchmarks/start_up.py
	$(BENCH_VENV)/bin/python benchmarks/cold_start.py
	$(BENCH_VENV)/bin/python benchmarks/operator_sweep.py
	$(BENCH_VENV)/bin/python benchmarks/drop_in.py
	$(BENCH_VENV)/bin/python benchmarks/bandwidth.py
	$(BENCH_VENV)/bin/python benchmarks/lengths.py
	$(BENCH_VENV)/bin/python benchmarks/matmul.py
	$(BENCH_VENV)/bin/python benchmarks/pagerank.py
	$(BENCH_VENV)/bin/python benchmarks/training.py
	$(BENCH_VENV)/bin/python benchmarks/modern_training.py
	$(BENCH_VENV)/bin/python benchmarks/torch_compile.py
	$(BENCH_VENV)/bin/python benchmarks/low_precision.py
	$(BENCH_VENV)/bin/python benchmarks/quantizing.py
	$(BENCH_VENV)/bin/python benchmarks/attention.py
	$(BENCH_VENV)/bin/python benchmarks/generation.py
	$(BENCH_VENV)/bin/python benchmarks/ranks.py
	$(BENCH_VENV)/bin/python benchmarks/export.py
	$(BENCH_VENV)/bin/python benchmarks/kernel_times.py
	$(BENCH_VENV)/bin/python benchmarks/fine_tune.py
	$(BENCH_VENV)/bin/python benchmarks/planning.py
	$(BENCH_VENV)/bin/python benchmarks/graph_api.py
	$(BENCH_VENV)/bin/python benchmarks/scaling.py
	$(BENCH_VENV)/bin/python benchmarks/load.py

install:
	$(PYTHON) -m pip install .

uninstall:
	$(PYTHON) -m pip uninstall --yes ngraph-compiler

clean:
	rm -rf $(VENV) $(DEMO_VENV) $(BENCH_VENV) $(TENSORFLOW_VENV) $(TORCH_VENV) $(LOWEST_VENV) build dist *.egg-info

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(DEMO_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/doc-installed: $(VENV)/installed
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[doc]'
	touch $@

$(BENCH_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BENCH_VENV)/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@

$(TORCH_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[test-torch]'
	touch $@

$(TENSORFLOW_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TENSORFLOW_VENV)
	$(TENSORFLOW_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[bench-tensorflow]'
	touch $@

# The build is not isolated, so that it uses the lowest setuptools.
$(LOWEST_VENV)/installed: pyproject.toml test/helpers/requirements.py
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(PYTHON) test/helpers/requirements.py lowest > $(LOWEST_VENV)/lowest.txt
	$(LOWEST_VENV)/bin/python -m pip install --quiet --upgrade --constraint $(LOWEST_VENV)/lowest.txt setuptools
	$(LOWEST_VENV)/bin/python -m pip install --quiet --no-build-isolation --constraint $(LOWEST_VENV)/lowest.txt \
		--editable '.[dev,doc,torch]'
	touch $@

# Every target but install and uninstall makes and uses a virtual environment of its own.
PYTHON ?= python3
VENV := .venv
BENCH_VENV := .venv-bench
FOLDERS := backends dialects frontends runtime support tools transforms

.PHONY: demo test fuzz style fixstyle view bench install uninstall clean

demo: $(VENV)/installed
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/installed
	$(VENV)/bin/lit --succinct --verbose test/filecheck
	$(VENV)/bin/pytest -q -n auto

# ARGS='--start 5000 --count 200' chooses the seeds, and ARGS='--seed 7' prints and checks one.
fuzz: $(VENV)/installed
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python test/fuzz.py $(ARGS)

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
	$(BENCH_VENV)/bin/python benchmarks/matmul.py
	$(BENCH_VENV)/bin/python benchmarks/fine_tune.py
	$(BENCH_VENV)/bin/python benchmarks/planning.py
	$(BENCH_VENV)/bin/python benchmarks/graph_api.py

install:
	$(PYTHON) -m pip install .

uninstall:
	$(PYTHON) -m pip uninstall --yes ngraph-compiler

clean:
	rm -rf $(VENV) $(BENCH_VENV) build dist *.egg-info

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(BENCH_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BENCH_VENV)/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@

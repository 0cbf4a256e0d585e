VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install
DEMO := configs/fgsanet/vit-tiny_demo.py

PRINT_EXECUTABLE := -c 'import os, sys; print(os.path.realpath(sys.executable))' 2>/dev/null
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null

# The interpreter is PYTHON if it is set. Otherwise it is the first of these that runs: the PYTHON that created
# $(VENV), the version in .python-version, python3. The last lookup runs in /, because pyenv's python3 fails in
# a directory whose .python-version is not installed.
ifdef PYTHON
BASE_PYTHON := $(shell $(PYTHON) $(PRINT_EXECUTABLE))
else
BASE_PYTHON := $(shell "$$(cat $(VENV)/requested-python 2>/dev/null)" $(PRINT_EXECUTABLE) \
	|| python$$(cat .python-version) $(PRINT_EXECUTABLE) || (cd / && python3 $(PRINT_EXECUTABLE)))
endif
ifeq ($(BASE_PYTHON),)
$(error Cannot run $(or $(PYTHON),python3). Set PYTHON to the path of Python 3.10 or later)
endif
PYTHON_VERSION := $(shell "$(BASE_PYTHON)" $(PRINT_VERSION))
# Importing pip fails if the interpreter behind $(VENV) was removed or upgraded to another minor version.
VENV_VERSION := $(shell $(BIN)/python -c 'import pip' 2>/dev/null && $(BIN)/python $(PRINT_VERSION))

.PHONY: install install-dev demo test lint gpu-check

install: $(VENV)/installed

install-dev: $(VENV)/installed-dev

ifneq ($(VENV_VERSION),$(PYTHON_VERSION))
.PHONY: $(VENV)/pyvenv.cfg
endif

# A stale environment is renamed, not deleted: it can hold packages that the user installed.
$(VENV)/pyvenv.cfg:
	if [ -e $(VENV) ]; then mv -v $(VENV) $(VENV)-stale-$$(date +%Y%m%d-%H%M%S); fi
	"$(BASE_PYTHON)" -m venv $(VENV)
	$(if $(PYTHON),echo "$(BASE_PYTHON)" > $(VENV)/requested-python)

$(VENV)/installed: $(VENV)/pyvenv.cfg pyproject.toml
	$(PIP_INSTALL) -e ".[onedl]"
	touch $@

# PySODMetrics is the tests' oracle. With its dependencies it would replace NumPy and add a second OpenCV.
$(VENV)/installed-dev: $(VENV)/installed
	$(PIP_INSTALL) -e ".[onedl,dev]"
	$(PIP_INSTALL) --no-deps pysodmetrics==1.6.2
	touch $@

demo: install
	$(BIN)/python -m mmseg_cod.datasets.demo data/demo
	$(BIN)/python tools/train.py $(DEMO) --work-dir work_dirs/demo --resume
	$(BIN)/python tools/test.py $(DEMO) "$$(cat work_dirs/demo/last_checkpoint)" --work-dir work_dirs/demo \
		--out work_dirs/demo/maps --show-dir work_dirs/demo/pictures
	@echo "Image, ground truth, prediction and soft map of each test image: work_dirs/demo/pictures/DEMO/"

test: install-dev
	$(BIN)/pytest -n 2

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: install-dev
	$(BIN)/python benchmarks/gpu_check.py

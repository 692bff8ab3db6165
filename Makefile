PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
CPU_INDEX := https://download.pytorch.org/whl/cpu
DATA ?= ../shared

# The images. docs/containers.md describes these variables.
ENGINE ?= docker
SINGULARITY ?= singularity
NAME := asd-bidsapp
RELEASE := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' asd_bidsapp/__init__.py)
VERSION := $(RELEASE)$(addprefix -,$(filter-out cu126,$(TORCH)))
REVISION := $(shell git describe --always --dirty 2>/dev/null)
IMAGE := $(NAME):$(VERSION)
SIF ?= asd-bidsapp.sif
BUILD_ARGS = $(foreach name,NAME VERSION REVISION TORCH ATLASES BASE_IMAGE,\
	$(if $($(name)),--build-arg '$(name)=$($(name))'))

.PHONY: install demo docs lint test test-all bench image sif publish
.PHONY: test-image test-containers test-slurm test-install test-manual

install: $(INSTALLED)

# `make install TORCH=cpu` takes PyTorch's CPU build, and spares Linux the CUDA download.
$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
ifeq ($(TORCH),cpu)
	$(BIN)/pip install -c constraints.txt --no-deps --index-url $(CPU_INDEX) torch
endif
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/asd-bidsapp-tools demo demo

docs: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/site

lint: install docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST) -m "not slow" --ignore tests/integration --ignore tests/docs

# Also whole commands, the manual's examples, and the tests on all of ABIDE.
test-all: lint
	$(PYTEST)

bench: install
	$(BIN)/python -m benchmarks $(DATA)

image:
ifneq ($(LOCAL),)
	$(ENGINE) build --file containers/local.Dockerfile --tag $(NAME)-local $(LOCAL)
endif
	$(ENGINE) build $(BUILD_ARGS) $(if $(LOCAL),--build-arg LOCAL_IMAGE=$(NAME)-local) \
		$(BUILD_FLAGS) --tag $(IMAGE) --tag $(NAME) .

sif:
	$(SINGULARITY) build $(BUILD_ARGS) $(if $(LOCAL),--bind $(LOCAL):/mnt:ro) $(BUILD_FLAGS) \
		$(SIF) Singularity.def

publish:
	@test "$(TAG)" = v$(RELEASE) || { echo "TAG must be v$(RELEASE), the code's version." && false; }
	$(ENGINE) push $(IMAGE)
ifeq ($(VERSION),$(RELEASE))
	$(ENGINE) push $(NAME):latest
endif

# The checks below need more than Python, or take minutes, so `make test` leaves them out.

# Both levels in the image that `make image` built. The reports are kept in build/reports.
test-image: install
	$(BIN)/pytest tests/deployment/check_images.py --engine $(ENGINE) --image $(IMAGE) \
		--reports build/reports

test-containers: install
	tests/deployment/on_local_base.sh $(BIN)/pytest tests/deployment/check_images.py

test-slurm: install
	tests/deployment/on_local_base.sh $(BIN)/pytest tests/deployment/check_slurm.py

test-install: install
	$(if $(filter cpu,$(TORCH)),PIP_EXTRA_INDEX_URL=$(CPU_INDEX)) \
		$(BIN)/pytest tests/deployment/check_install.py

test-manual: install
	ASD_BIDSAPP_TEST_DATA=$(DATA) $(BIN)/pytest -n 2 tests/docs/check_commands.py

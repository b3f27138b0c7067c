# STACK is torch, lite, mmcv1, mmcv2, mmcv140, mmcv172 or maptr; docs/development.md has what each holds.
STACK ?= torch
MARKS ?= not slow
DEMO_CONFIG ?= configs/mmengine/maptrv2_lidar_demo_maptr_head.py
DEMO_DATA ?= data/simulated
DEMO_DIR ?= work_dirs/$(basename $(notdir $(DEMO_CONFIG)))

export MMVOXEL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mmvoxel
export PYTHONPATH := $(CURDIR)/plugin
# The stacks are installed without bytecode, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
REPORTS = build/test-reports
BIN = $(MMVOXEL_CACHE)/envs/$(STACK)/bin
PYTEST = OMP_WAIT_POLICY=passive "$(BIN)/python" -m pytest -q --stack $(STACK)
TIERS = tier-lite tier-slow tier-mmcv1 tier-maptr tier-mmcv2 tier-mmcv140 tier-mmcv172
STACK_TIERS = $(filter-out tier-slow,$(TIERS))

.PHONY: env native test test-all test-wheel small-wheel lint wheel docs benchmark demo demo-detector $(TIERS)

env:
	@bash scripts/setup_env.sh $(STACK)

# One architecture compiles several times faster than all.
native: env
	"$(BIN)/python" scripts/build_native.py --for-this-machine

test: native
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal -m "$(MARKS)" \
	  --junit-xml "$(REPORTS)/$(strip $(STACK) $(MARKS)).xml" $(PYTEST_ARGS)

# Each tier is one process, so that it imports and trains its fixtures once. The longest start first.
# Three at a time keep two cores busy while one of them installs or waits.
test-all: export MMVOXEL_DIST = $(CURDIR)/build/wheel
test-all: test small-wheel
	find $(REPORTS) -name '*.xml' ! -name 'torch not slow.xml' -delete
	$(MAKE) --jobs $$(($$(nproc) + 1)) --keep-going --output-sync $(TIERS) || failed=1; \
	"$(BIN)/python" scripts/report_tests.py $(REPORTS)/*.xml && test -z "$$failed"

# This wheel is for the oldest GPU, since no other build lacks tensor cores.
small-wheel:
	TORCH_CUDA_ARCH_LIST=6.0 bash scripts/build_wheel.sh "$$MMVOXEL_DIST"

tier-slow:
	MMVOXEL_OLD_CUDA=$$(bash scripts/install_old_cuda.sh) \
	  $(PYTEST) -m slow --junit-xml "$(REPORTS)/torch slow.xml"

$(STACK_TIERS): override STACK = $(@:tier-%=%)
$(STACK_TIERS):
	bash scripts/setup_env.sh $(STACK)
	$(PYTEST) --junit-xml "$(REPORTS)/$(STACK).xml"

wheel:
	bash scripts/build_wheel.sh dist

# The wheel that `make wheel` left, on the oldest stack and the newest.
test-wheel: export MMVOXEL_DIST = $(CURDIR)/dist
test-wheel:
	for stack in maptr lite; do \
	  $(MAKE) test STACK=$$stack MARKS= PYTEST_ARGS=tests/install/test_wheel.py || exit; done

docs: override STACK = torch
docs: env
	"$(BIN)/sphinx-build" --fail-on-warning --keep-going --fresh-env --quiet docs build/docs

# TABLES may name some of the script's tables.
benchmark: native
	bash scripts/benchmark.sh $(TABLES)

lint: override STACK = torch
lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	find csrc examples tests/native -regex '.*\.\(h\|cpp\|cu\|cuh\|inc\)' | xargs "$(BIN)/clang-format" --dry-run --Werror

$(DEMO_DATA)/val.jsonl: | native
	"$(BIN)/python" tools/create_data.py simulated --out "$(DEMO_DATA)"

demo: native $(DEMO_DATA)/val.jsonl
	"$(BIN)/python" tools/train.py "$(DEMO_CONFIG)" --data-root "$(DEMO_DATA)" --work-dir "$(DEMO_DIR)"
	"$(BIN)/python" tools/test.py "$(DEMO_CONFIG)" "$$(ls -t "$(DEMO_DIR)"/epoch_*.pth | head -n 1)" \
	  --data-root "$(DEMO_DATA)" --show-dir "$(DEMO_DIR)/pictures" --show-count 12

# It needs mmdet3d, which the lite stack has.
demo-detector:
	$(MAKE) demo STACK=lite DEMO_CONFIG=configs/mmengine/detectors/pointpillars_demo.py

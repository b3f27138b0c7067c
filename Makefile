# STACK is torch, lite, mmcv1, mmcv2 or maptr; docs/development.md has what each holds.
STACK ?= torch
PYTEST_ARGS ?=
DEMO_CONFIG ?= configs/mmengine/maptrv2_lidar_demo.py
DEMO_DATA ?= data/simulated
DEMO_DIR ?= work_dirs/$(basename $(notdir $(DEMO_CONFIG)))

export MMVOXEL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mmvoxel
export PYTHONPATH := $(CURDIR)/plugin
BIN = $(MMVOXEL_CACHE)/envs/$(STACK)/bin

.PHONY: env native test lint demo

env:
	@bash scripts/setup_env.sh $(STACK)

# One architecture compiles several times faster than all.
native: env
	"$(BIN)/python" scripts/build_native.py --for-this-machine

test: native
	"$(BIN)/python" -m pytest -q --stack $(STACK) $(PYTEST_ARGS)

lint: override STACK = torch
lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	find csrc tests/native -regex '.*\.\(h\|cpp\|cu\|cuh\|inc\)' | xargs "$(BIN)/clang-format" --dry-run --Werror

$(DEMO_DATA)/val.jsonl: | native
	"$(BIN)/python" tools/create_data.py simulated --out "$(DEMO_DATA)"

demo: native $(DEMO_DATA)/val.jsonl
	"$(BIN)/python" tools/train.py "$(DEMO_CONFIG)" --data-root "$(DEMO_DATA)" --work-dir "$(DEMO_DIR)"
	"$(BIN)/python" tools/test.py "$(DEMO_CONFIG)" "$$(ls -t "$(DEMO_DIR)"/epoch_*.pth | head -n 1)" \
	  --data-root "$(DEMO_DATA)" --show-dir "$(DEMO_DIR)/pictures" --show-count 12

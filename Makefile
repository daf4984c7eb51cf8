.PHONY: help demo test test-long lint bench soak fuzz compat gpu-check gpu-bundle cluster-up cluster-down images crds dist

help: ## List these
	@grep -E '^[a-z-]+:.*##' Makefile | sed 's/:.*## /\t/' | expand -t 15

demo: ## Find the hang in a real PyTorch job and trace a script, through a real API server, as an ordinary user
	@scripts/demo.sh

test: ## Run every test that this machine can, but for the long ones
	@scripts/test.sh

test-long: ## Run the tests that take long: the upgrade, the real image, a machine with cgroup v2, the soak (needs root)
	@scripts/test.sh long

lint: ## Check formats, lints and types
	@scripts/lint.sh

bench: ## Measure every figure in the docs (needs root)
	@scripts/bench.sh

soak: ## Make 1,000 requests while pods, agents and the operator are killed (needs root)
	@scripts/test.sh cluster long::soak --nocapture

fuzz: ## Fuzz each parser for SECONDS, by default 60 (needs cargo-fuzz)
	@scripts/fuzz.sh $(SECONDS)

compat: ## Trace and inspect other releases of PyTorch and Python, and jobs of four frameworks (needs root)
	@scripts/compat.sh

gpu-check: ## Trace real CUDA work, and leave the results in OUT (needs a GPU, and PyTorch in PYTHON)
	@scripts/gpu-check.sh

gpu-bundle: ## Pack that check into dist/, for a machine with only Python, PyTorch and a driver
	@scripts/gpu-bundle.sh

cluster-up: ## Start two real nodes with the chart and an example job (needs root; STORAGE=s3 adds a bucket)
	@scripts/cluster-up.sh

cluster-down: ## Stop them, and delete their state
	@scripts/cluster/lab.sh down

images: ## Pack the test images for another cluster, such as kind
	@scripts/install.sh pytorch s3
	cargo build --locked --workspace --bins
	@scripts/images.sh --with-pytorch

crds: ## Generate crds/ and the chart's copy from api/
	GPUTRACE_WRITE_CRDS=1 cargo test --workspace --lib crd::

dist: ## Build the plugin's archive, its krew manifest, the chart and install.yaml into dist/
	@scripts/dist.sh

# Everything that these targets install stays in the checkout: .venv, node_modules and .tools.

SHELL := bash
PYTHON ?= python3
# Name another virtual environment to use it as it is.
VENV ?= .venv
# debug or release
PROFILE ?= debug

TARGET := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE)
CARGO_BUILD := cargo build $(if $(filter release,$(PROFILE)),--release)
LIBRARY := $(if $(filter Darwin,$(shell uname)),dylib,so)
# One selection of packages and features for all of `make test`, so a dependency compiles once.
TESTED := --workspace --exclude tidegate-bench --all-features

FUZZ_SECONDS ?= 45
RUNTIMES := $(addprefix .tools/,python-3.10 python-3.13 python-freethreading-3.14)
RUNTIMES += $(addprefix .tools/,nodejs-20 nodejs-24 nodejs-26)
CROSS_TARGETS := aarch64-apple-darwin x86_64-pc-windows-msvc
CONDA ?= micromamba
CONDA_CREATE = $(CONDA) create -q -y -p $(CURDIR)/$@ --override-channels -c conda-forge

PYTHON_TOOLS := $(if $(filter .venv,$(VENV)),.venv/dev-installed)
NODE_TOOLS := node_modules/.package-lock.json

export PATH := $(abspath $(VENV))/bin:$(PATH):/usr/sbin:$(CURDIR)/.tools/bin:$(CURDIR)/.tools/pm2/node_modules/.bin
export PYTHONPATH := $(CURDIR)/python
export PYO3_BUILD_EXTENSION_MODULE := 1
# Without cached bytecode, each of the servers that the tests start would compile its framework.
unexport PYTHONDONTWRITEBYTECODE

# `install` makes a new file, where `cp` would rewrite a library that a process has mapped.
define package-python
install $(TARGET)/libtidegate_python.$(LIBRARY) python/tidegate/_native.abi3.so
endef

define package-node
install $(TARGET)/libtidegate_node.$(LIBRARY) node/tidegate.$$(node -p 'process.platform + "-" + process.arch').node
node node/declare.mjs $(TARGET)/libtidegate_node.$(LIBRARY)
npm run --silent build
endef

.PHONY: help build python node demo test lint test-rust test-python test-node test-http proofs
.PHONY: test-node-oldest
.PHONY: balanced bench format servers test-build
.PHONY: dist install-matrix cross-check fuzz soak

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

build: $(NODE_TOOLS) ## Build the Python and Node packages in place (PROFILE=release to optimise)
	$(CARGO_BUILD) -p tidegate-python -p tidegate-node
	$(package-python)
	$(package-node)

python: ## Build the Python package alone
	$(CARGO_BUILD) -p tidegate-python
	$(package-python)

node: $(NODE_TOOLS) ## Build the Node package alone
	$(CARGO_BUILD) -p tidegate-node
	$(package-node)

demo: $(PYTHON_TOOLS) build ## Limit a Flask app and an Express app, and show their answers
	@python -m examples.demo

balanced: $(PYTHON_TOOLS) ## Share one limit between two servers behind a balancer
	$(MAKE) build PROFILE=release
	scripts/install-tools redis-server nginx
	@python -m examples.balanced

test: lint test-rust test-python test-node ## Run every check and suite

lint: test-build ## Check formatting, lints and types
	cargo fmt --all --check
	cargo clippy --workspace --all-features --all-targets -- -D warnings
	cargo clippy -p tidegate --no-default-features -- -D warnings
	ruff format --check
	ruff check
	mypy
	python -m mypy.stubtest tidegate._native
	npm run --silent lint

test-rust: test-build servers ## Run the Rust suites
	cargo test $(TESTED)

test-python: test-build servers .tools/opentelemetry/installed ## Run the Python suite and those that cross languages
	pytest

test-node: test-build servers ## Run the Node suite
	npm test

test-http: test-build servers ## Run the black-box HTTP suite alone
	pytest tests/http

test-node-oldest: export NODE_OPTIONS := --import=$(CURDIR)/node/test/support/oldest.mjs
test-node-oldest: test-build servers ## Run the Node adapters on the oldest supported frameworks
	npm install --silent --no-audit --prefix .tools/node-oldest \
		@fastify/cors@8.5.0 @hono/node-server@1.8.0 @koa/router@12.0.0 $$(node --print \
		'Object.entries(require("./node/dist/http/versions.js").MIN_VERSIONS).map((pair) => pair.join("@")).join(" ")')
	node --test $(addprefix node/test/,$(addsuffix .test.mjs,middleware identity on-denied fastify-responses))
	@# That @hono/node-server lets a Host header choose the route, whose own limits then apply.
	pytest tests/http -k "express4 or fastify or koa or (hono and not host_header)"

proofs: test-node-oldest test-python-oldest test-build servers ## Run the slow proofs that `make test` leaves out
	uv pip install --quiet --python $(VENV) --group proofs
	npm install --silent --prefix .tools/pm2 pm2@7
	scripts/install-tools redis-server-6.2 redis-server-8
	ALL_SERVERS=1 cargo test $(TESTED) --test redis
	npm install --silent --prefix .tools/test-runners jest@30 mocha@12 vitest@3
	scripts/install-tools apache2
	cargo test $(TESTED) --release --tests -- --ignored
	pytest -m slow --timeout 3600

.PHONY: test-python-oldest
test-python-oldest: test-build servers .tools/oldest/installed ## Run the Python adapters' suites on each framework's minimum
	.tools/oldest/bin/python -m pytest python/tests tests/http \
		-k 'flask or django or fastapi or aiohttp'

bench: $(PYTHON_TOOLS) ## Measure against the peers (ONLY=python runs one part)
	$(MAKE) build PROFILE=release
	scripts/install-tools redis-server wrk
	uv pip install --quiet --python $(VENV) --group bench
	npm ci --silent --no-audit --prefix benches/node/peers
	python -m benches $(ONLY)

dist: $(PYTHON_TOOLS) $(NODE_TOOLS) ## Build the crate, the wheel, the sdist and the npm tarball
	rm -rf dist
	maturin build --release --locked --out dist
	maturin sdist --out dist
	npm pack --silent --pack-destination dist
	cargo package --locked --allow-dirty --all-features -p tidegate
	cp $(dir $(TARGET))package/tidegate-*.crate dist

install-matrix: dist servers $(RUNTIMES) .tools/actionlint ## Install and run each package as users do
	.tools/actionlint/bin/actionlint
	pytest -m release --timeout 1800 tests/install

# TLS is left out, because ring's build script needs a C compiler for the target.
cross-check: .tools/rust-cross ## Check that the core compiles for macOS and Windows
	PATH=$(CURDIR)/$</bin:$$PATH cargo check -p tidegate --features redis,tower \
		$(addprefix --target ,$(CROSS_TARGETS)) --target-dir $(dir $(TARGET))cross

fuzz: .tools/bin/cargo-fuzz ## Fuzz each parser for FUZZ_SECONDS (ONLY=rule runs one)
	scripts/install-tools redis-server
	fuzz/run $(FUZZ_SECONDS) $(ONLY)

soak: $(PYTHON_TOOLS) build ## Churn keys for 10 minutes on each store, and look for growth
	scripts/install-tools redis-server
	pytest -m release -rP tests/soak

.PHONY: pictures
pictures: $(PYTHON_TOOLS) python ## Redraw the manual's picture of the algorithms
	uv pip install --quiet --python $(VENV) --group bench
	python docs/draw_algorithms.py

format: $(PYTHON_TOOLS) $(NODE_TOOLS) ## Format all code
	cargo fmt --all
	ruff check --select I --fix
	ruff format
	npx biome check --write

test-build: $(PYTHON_TOOLS) $(NODE_TOOLS)
	$(CARGO_BUILD) $(TESTED) --lib --tests --examples
	$(package-python)
	$(package-node)

servers:
	scripts/install-tools redis-server valkey-server nginx

.venv/dev-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv
	.venv/bin/uv pip install --quiet --python .venv --group dev
	touch $@

# An environment for the dependency group of that name, whose versions conflict with `dev`.
.tools/opentelemetry/installed .tools/oldest/installed: pyproject.toml | $(PYTHON_TOOLS)
	uv venv --quiet --allow-existing --python $(VENV) $(@D)
	uv pip install --quiet --python $(@D) --group $(notdir $(@D))
	touch $@

$(NODE_TOOLS): package-lock.json
	npm ci --silent --no-audit

$(RUNTIMES):
	$(CONDA_CREATE) $(shell sed -E 's/-([0-9])/=\1/' <<< $(@F))

.tools/actionlint:
	$(CONDA_CREATE) actionlint

.tools/rust-cross:
	$(CONDA_CREATE) rust $(addprefix rust-std-,$(CROSS_TARGETS))

.tools/bin/cargo-fuzz:
	cargo install --debug --locked --root .tools cargo-fuzz

PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin
# The traffic tests make network namespaces. An ordinary user may do that inside a user namespace.
AS_ROOT = $(shell [ "$$(id -u)" != 0 ] && unshare --map-root-user true 2>/dev/null && echo unshare --map-root-user)
PYTEST = pytest --numprocesses 2 --dist loadgroup
# Or buildah, or podman.
BUILDER = docker
PLATFORMS = linux/amd64,linux/arm64
BUILD_IMAGE = $(if $(filter docker,$(BUILDER)),docker buildx build --tag,$(BUILDER) build --manifest)
CONSTRAINTS = .ci/constraints.txt
DIST = dist
# `.ci/run` leaves these out of `make test`, after `make coverage` has run them.
COVERAGE_TESTS = tests/unit/incremental tests/unit/xds \
	tests/properties/test_engine.py tests/properties/test_convergence.py tests/properties/test_progress.py

.PHONY: demo test test-full conformance coverage bench bench-failover soak lint generate image dist components clean

demo: .venv/runtime
	@.ci/install network envoy
	@meshctl demo

test: components
	$(AS_ROOT) $(PYTEST) -m "not slow" $(ARGS)

test-full: components
	$(AS_ROOT) $(PYTEST) $(ARGS)

conformance: .venv/dev
	@.ci/install network envoy kubernetes node gateway_api go
	python -m tests.conformance $(ARGS)

coverage: .venv/dev
	PYTHONHASHSEED=0 coverage run -m pytest -m "not slow" $(COVERAGE_TESTS)
	coverage report

bench: components
	python -m benchmarks $(ARGS)

bench-failover: components
	python -m benchmarks.failover $(ARGS)

soak: components
	python -m benchmarks.soak $(ARGS)

lint: .tools/stubs
	ruff check .
	ruff format --check .
	mypy
	lint-imports

generate: .venv/dev
	python -m grpc_tools.protoc -Icontrolplane/api=proto --python_out=. --pyi_out=. \
		controlplane/api/introspection.proto controlplane/api/filter_chain.proto controlplane/api/stats_scope.proto
	python -m controlplane.config.crds > manifests/chart/files/crds.yaml
	python -m controlplane.config.crds --own > manifests/chart/files/own-crds.yaml
	python -m tests.support.rendered_manifests
	python -m tests.support.field_table
	python -m tests.support.cli_reference

image:
	$(if $(IMAGE),,$(error Name the image, as in: make image IMAGE=registry.example.com/meshctl:0.2.0))
	$(BUILD_IMAGE) $(IMAGE) --platform $(PLATFORMS) $(ARGS) .

dist:
	@PYTHON=$(PYTHON) .ci/install venv helm
	PIP_CONSTRAINT=$(CONSTRAINTS) PIP_BUILD_CONSTRAINT=$(CONSTRAINTS) \
		.venv/bin/pip wheel --quiet --no-deps --wheel-dir $(DIST) .
	helm package manifests/chart --destination $(DIST)

components: .venv/dev
	@.ci/install network envoy kubernetes helm haproxy ovn node browser prometheus gateway_api

clean:
	rm -rf .venv .tools dist .*_cache .coverage .hypothesis

.venv/runtime: pyproject.toml .ci/constraints.txt
	@PYTHON=$(PYTHON) .ci/install venv
	.venv/bin/pip install --quiet --constraint .ci/constraints.txt --editable .
	@touch $@

.venv/dev: .venv/runtime
	.venv/bin/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	@touch $@

.tools/stubs: .venv/dev .ci/envoy_stubs.py $(wildcard controlplane/render/*.py controlplane/render/filters/*.py)
	rm -rf $@
	python .ci/envoy_stubs.py $@

PYTHON ?= python3
BIN := .venv/bin
PACKAGES := core dialect kernels language pipelines runtime simulator

.PHONY: demo test lint types site

demo: .venv/installed
	$(BIN)/python examples/linear.py

test: .venv/installed
	@mkdir -p build/reports
	@# Hundreds of tests start a process, and each would compile the sources again if Python may not write bytecode.
	$(BIN)/python -m compileall -q $(PACKAGES) tilewright
	$(BIN)/lit --succinct --verbose --xunit-xml-output build/reports/lit.xml .
	$(BIN)/pytest -q -n auto --junit-xml build/reports/pytest.xml

site: .venv/installed
	$(BIN)/mkdocs build

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy does not follow setuptools' folder mapping, so it reads links laid out in the installed shape.
types: .venv/installed
	@links=$$(mktemp -d) && mkdir $$links/tilewright && \
	ln -s $(CURDIR)/tilewright/* $(addprefix $(CURDIR)/,$(PACKAGES)) $$links/tilewright && cd $$links && \
	$(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p tilewright; \
	status=$$?; rm -r $$links; exit $$status

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

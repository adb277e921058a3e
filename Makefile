PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PARALLEL ?= -n 4 --dist loadgroup --no-loadscope-reorder

.PHONY: demo incident cure calm test test-fast test-full lint generate simulate scorecard bench

demo: $(READY)  ## A real n8n under n8n-vitals. ARGS="--n8n 1.123.81"
	@$(BIN)/python -m lab.demo run $(ARGS)

incident:  ## In a running demo, start the incident NAME; without NAME, list them.
	@$(BIN)/python -m lab.demo incident $(NAME)

cure:  ## Apply n8n-vitals' advice to the running incident.
	@$(BIN)/python -m lab.demo cure

calm:  ## End the running incident.
	@$(BIN)/python -m lab.demo calm

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

generate: $(READY)  ## Renews every file that follows from the code: alert rules, dashboards, reference tables.
	$(BIN)/python -m alerts.generate
	$(BIN)/python -m grafana
	UPDATE_EXPECTED=1 $(BIN)/pytest -q -m generated

test-fast: $(READY)  ## The quick tests that need no server.
	$(BIN)/pytest -m "not servers and not n8n and not long and not full" $(ARGS)

test: lint
	$(BIN)/python -m lab.install --tests
	$(BIN)/pytest $(PARALLEL) -m "not full" $(ARGS)

test-full: lint
	$(BIN)/python -m lab.install --tests
	$(BIN)/pytest $(PARALLEL) $(ARGS)

simulate: $(READY)  ## Score the diagnosis on 1,000 simulated deployments. ARGS="--tuning --kind slow"
	$(BIN)/python -m tests.simulation $(ARGS)

scorecard: $(READY)  ## Cause every incident and score the verdicts. ARGS="--n8n 2.40.7 --only overload"
	$(BIN)/python -m lab.scorecard $(ARGS)

bench: $(READY)
	$(BIN)/python -m lab.install --tests
	$(BIN)/python -m lab.bench $(ARGS)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

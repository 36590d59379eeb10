name: openapi-mcp check
description: Check an OpenAPI document as a catalog of MCP tools, report how a change affects what an agent can do, and optionally test the live API.
inputs:
  spec:
    description: The OpenAPI document. Omit it to use the config.
    default: ""
  config:
    description: The config file. With no spec, the default is openapi-mcp.yaml.
    default: ""
  lock:
    description: The lock file.
    default: openapi-mcp.lock.json
  fail-on:
    description: "The lowest severity that fails the check or the test: info, warning, error or never. Defaults to the config's setting."
    default: ""
  baseline:
    description: The file of findings to ignore, written by `--update-baseline`. Used only if it exists.
    default: openapi-mcp.baseline.json
  base:
    description: A commit whose lock file is compared with the current spec, for the job summary.
    default: ${{ github.event.pull_request.base.sha }}
  fail-on-diff:
    description: Also fail on a breaking or risky change from the base.
    default: "false"
  test:
    description: Also run `openapi-mcp test` against the live API. Pass credentials in the step's `env`.
    default: "false"
  base-url:
    description: The base URL of the API to test. Defaults to the config's setting, or the spec's server.
    default: ""
  allow-writes:
    description: Let the config's test scripts send writes.
    default: "false"
  junit:
    description: A file to which the test results are written as JUnit XML.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false
    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/openapi-mcp"
        cd "$RUNNER_TEMP/openapi-mcp"
        # On Windows the executables are in Scripts.
        if [ -d Scripts ]; then cd Scripts; else cd bin; fi
        ./python -m pip install --quiet -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - name: Check
      shell: bash
      env:
        SPEC: ${{ inputs.spec }}
        CONFIG: ${{ inputs.config }}
        LOCK: ${{ inputs.lock }}
        FAIL_ON: ${{ inputs.fail-on }}
        BASELINE: ${{ inputs.baseline }}
        BASE: ${{ inputs.base }}
        FAIL_ON_DIFF: ${{ inputs.fail-on-diff }}
        INPUT_TEST: ${{ inputs.test }}
        INPUT_BASE_URL: ${{ inputs.base-url }}
        INPUT_ALLOW_WRITES: ${{ inputs.allow-writes }}
        INPUT_JUNIT: ${{ inputs.junit }}
      run: |
        # `pwd` prints a Windows path without the drive's colon, which would split the PATH.
        venv=$(cd "$RUNNER_TEMP/openapi-mcp" && pwd)
        PATH="$venv/bin:$venv/Scripts:$PATH"
        status=0
        source_arguments=()
        if [ -n "$SPEC" ]; then source_arguments+=("$SPEC"); fi
        if [ -n "$CONFIG" ]; then source_arguments+=(--config "$CONFIG"); fi
        finding_options=(--format github)
        if [ -n "$FAIL_ON" ]; then finding_options+=(--fail-on "$FAIL_ON"); fi
        if [ -e "$BASELINE" ]; then finding_options+=(--baseline "$BASELINE"); fi
        check_options=("${finding_options[@]}")
        if [ -e "$LOCK" ]; then check_options+=(--lock "$LOCK"); fi
        openapi-mcp check "${source_arguments[@]}" "${check_options[@]}" || status=$?
        if [ "$INPUT_TEST" = true ]; then
          test_options=("${finding_options[@]}")
          if [ -n "$INPUT_BASE_URL" ]; then test_options+=(--base-url "$INPUT_BASE_URL"); fi
          if [ "$INPUT_ALLOW_WRITES" = true ]; then test_options+=(--allow-writes); fi
          if [ -n "$INPUT_JUNIT" ]; then test_options+=(--junit "$INPUT_JUNIT"); fi
          openapi-mcp test "${source_arguments[@]}" "${test_options[@]}" || status=$?
        fi
        if [ -n "$BASE" ]; then
          git cat-file -e "$BASE" 2>/dev/null || git fetch --quiet --depth 1 origin "$BASE"
          if git show "$BASE:./$LOCK" >"$RUNNER_TEMP/old.lock.json" 2>/dev/null; then
            openapi-mcp lock "${source_arguments[@]}" --output "$RUNNER_TEMP/new.lock.json"
            openapi-mcp diff "$RUNNER_TEMP/old.lock.json" "$RUNNER_TEMP/new.lock.json" --format markdown >>"$GITHUB_STEP_SUMMARY" ||
              if [ $? -gt 1 ] || [ "$FAIL_ON_DIFF" = true ]; then status=1; fi
          fi
        fi
        exit "$status"

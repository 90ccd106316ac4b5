# Builds the wheel, installs it outside the checkout, and runs the package's tests there.
# The dev profile reuses what is already in target/.
installed="$(mktemp -d)"
"$FPAUDIT_PYTHON" -m maturin build --profile dev --interpreter "$FPAUDIT_PYTHON" \
    --compatibility linux --out "$installed/wheel"
"$FPAUDIT_PYTHON" -m pip install --quiet --disable-pip-version-check --no-deps \
    --target "$installed/site" "$installed"/wheel/*.whl
cp -r tests/package "$installed/tests"
cp -r docs "$installed/docs"
(
    cd "$installed"
    export PYTHONPATH="$installed/site"
    site/bin/fpaudit run associativity >/dev/null
    "$FPAUDIT_PYTHON" -m pytest -q tests --fpaudit-report=checks.json
)
rm -r "$installed"

#!/usr/bin/env bash
# Installs the committed tree as a user would, and runs the binary away from the checkout.
set -euo pipefail

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
# A debug build in the shared target folder spares compiling every dependency again.
cargo install --git "file://$PWD" skillpen --locked --debug --root "$place" --target-dir "$PWD/target" --quiet

cd "$place"
export SKILLPEN_HOME=$place/data
bin/skillpen run sandbox-smoke scripts/smoke.py </dev/null | grep '"confined": true'
bin/skillpen run csv-report scripts/report.py -- assets/sample.csv </dev/null >/dev/null
grep -q '<svg' skillpen-out/chart.svg

#!/usr/bin/env bash
# Install the package outside the checkout, from a wheel and from a Git URL, with pip and with uv,
# and have each copy run an evaluation and write a report. Needs `make install`. The Git URL
# gives the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
bin=$root/.venv/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cd "$root"
"$bin/python" -m build --outdir "$work/dist" >/dev/null
"$bin/python" -c "from tests.support.random_models import build; build('$work/tiny.gguf')"
# llama.cpp is not compiled again: all four get the build that `make install` has made.
"$bin/python" -c "from tests.support.wheels import of_installed; of_installed('$work/wheels')"
cd "$work"

try() {
  rm -rf home models report.html
  GGUF_BLEU_HOME=$work/home "$1" eval tiny.gguf --quants F16,Q8_0 --data sample --limit 8 \
    --models-dir models --report report.html >/dev/null
  grep -q "How to read this" report.html
}

# pip takes most of the time, so its second install keeps the dependencies of its first.
"$bin/python" -m venv venv
for package in "$work"/dist/*.whl "git+file://$root"; do
  rm -rf tools
  venv/bin/pip install --quiet --no-compile --find-links wheels --only-binary llama-cpp-python "$package"
  try venv/bin/gguf-bleu
  venv/bin/pip uninstall --quiet --yes gguf-bleu
  UV_TOOL_DIR=$work/tools UV_TOOL_BIN_DIR=$work/tools/bin \
    "$bin/uv" tool install --quiet --python "$bin/python" --find-links wheels \
    --no-build-package llama-cpp-python "$package"
  try tools/bin/gguf-bleu
  echo "pip and uv install $package, and it runs."
done

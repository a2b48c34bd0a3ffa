#!/bin/bash
# Checks the formatting and the lints of all Rust, shell and Python.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/lint-tools
if [[ ! -x $tools/bin/mypy ]]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
fi

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
# A program that only reads and judges traces must not need the libraries that trace or inspect a process.
if cargo tree --locked --edges normal,build -p cuspy-format -p cuspy-analysis |
    grep -E 'libbpf|py-spy|nvml|procfs|ratatui|iced-x86|cuspy-probes|cuspy-symbols| nix v'; then
    echo "cuspy-format and cuspy-analysis must not depend on the crates above" >&2
    exit 1
fi
# The guided fuzz targets are outside the workspace.
guided=tests/fuzz/guided
cp Cargo.lock $guided/
cargo fmt --manifest-path $guided/Cargo.toml --check
cargo clippy --manifest-path $guided/Cargo.toml --target-dir target --no-default-features --features elf,trace \
    -- -D warnings
git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
git ls-files -z '*.py' | xargs -0 "$tools/bin/ruff" check --no-cache --quiet
# The only Python that is not a test or a test's subject.
"$tools/bin/mypy" --strict --ignore-missing-imports --cache-dir "$tools/cache" tests/real/conda_install.py \
    tests/real/perfetto_ui.py tests/compat/generate/*.py

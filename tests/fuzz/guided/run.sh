#!/bin/bash
# Runs coverage-guided fuzz targets: run.sh SECONDS TARGET...
#
# The corpus of each target stays in target/fuzz/TARGET/corpus, and the next run goes on from it. A run stops at the
# first input that panics, takes 20 s or needs 2 GiB, and saves that input in target/fuzz/TARGET/finds. With
# CUSPY_FUZZ_INPUT=FILE, a target runs that input alone.
set -euo pipefail
input=${CUSPY_FUZZ_INPUT:+$(realpath "$CUSPY_FUZZ_INPUT")}
cd "$(dirname "$0")/../../.."
seconds=${1:?usage: run.sh SECONDS TARGET...}
shift

tools=$PWD/target/fuzz-tools
[[ -x $tools/bin/cargo-fuzz ]] || cargo install --debug --locked --root "$tools" cargo-fuzz@0.13.2
export PATH=$tools/bin:$PATH
# The targets are built with the same versions of the dependencies as cuspy.
cp Cargo.lock tests/fuzz/guided/

for target; do
    work=$PWD/target/fuzz/$target
    rm -rf "$work"/{seeds,tmp}
    mkdir -p "$work"/{corpus,seeds,finds,tmp}
    inputs=("$work/corpus" "$work/seeds")
    [[ -z $input ]] || inputs=("$input")
    # Sanitizers need a nightly compiler, and would add little: the parsers are safe Rust.
    CUSPY_FUZZ_SEEDS=$work/seeds TMPDIR=$work/tmp cargo fuzz run --fuzz-dir tests/fuzz/guided \
        --target-dir target/fuzz/build --sanitizer none --codegen-units 16 --features "$target" "$target" \
        "${inputs[@]}" -- -max_total_time="$seconds" -timeout=20 -rss_limit_mb=2048 -print_final_stats=1 \
        -artifact_prefix="$work/finds/"
done

#!/bin/bash
# Packs all that the tests on a real GPU need into the archive FILE. See docs/dev/gpu-tests.md.
#
# CUSPY_BIN names the cuspy to pack, and CUSPY_REAL_DIR the folder in which tests/real/fetch.sh put nvcc.
set -euo pipefail

archive=${1:?usage: bundle.sh FILE}
here=$(realpath "$(dirname "$0")")
cuspy=${CUSPY_BIN:-$here/../../target/release/cuspy}
toolkit=${CUSPY_REAL_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/cuspy/real}/nvcc
most_mib=64

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
top=$work/cuspy-gpu-tests
mkdir -p "$top"/{bin,lib,spare,harness,programs}

strip -o "$top/bin/cuspy" "$cuspy"
# For a machine that lacks them. The C library and its companions must be that machine's own.
ldd "$cuspy" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s)\./ { print $3 }' | xargs -r cp -L -t "$top/spare"
install "$here/run.py" "$top/run"
cp "$here"/harness/*.py "$top/harness"
cp "$here"/programs/*.py "$here/../real/frameworks/model.py" "$top/programs"

# Machine code for each family of GPUs, since a driver cannot compile the PTX of a newer toolkit.
nvcc=("$toolkit/bin/nvcc" -L "$toolkit/lib" -arch=compute_75 "-code=sm_75,sm_80,sm_90,sm_100,sm_120,compute_75")
"${nvcc[@]}" -O2 -g -Xcompiler=-Wall,-Wextra,-Werror -c -o "$work/runtime.o" "$here/programs/runtime.cu"
link=(g++ "$work/runtime.o" -L "$toolkit/lib" -pthread)
"${link[@]}" -o "$top/programs/runtime-static" -lcudart_static -ldl -lrt
"${link[@]}" -o "$top/programs/runtime-shared" -lcudart "-Wl,-rpath,\$ORIGIN/../lib"
strip -o "$top/programs/runtime-stripped" "$top/programs/runtime-static"
cp -L "$toolkit/lib/libcudart.so.13" "$top/lib"

mkdir -p "$(dirname "$archive")"
tar -C "$work" --owner=0 --group=0 -czf "$archive" cuspy-gpu-tests
if (($(stat -c %s "$archive") > most_mib << 20)); then
    echo "bundle.sh: $archive is larger than $most_mib MiB" >&2
    exit 1
fi
echo "$archive"

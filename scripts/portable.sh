#!/bin/bash
# portable.sh ARCH CARGO_ARGUMENT...: runs cargo for x86_64 or aarch64 so that what it builds needs only glibc 2.28 and
# libgcc_s. The results are in target/portable. See docs/dev/packaging.md.
set -euo pipefail
cd "$(dirname "$0")/.."

arch=$1
[[ $arch =~ ^(x86_64|aarch64)$ ]] || {
    echo "portable.sh: there is no processor '$arch': choose x86_64 or aarch64" >&2
    exit 2
}
triple=$arch-unknown-linux-gnu
name=${triple//-/_}
tools=$(tests/real/fetch.sh "gcc-$arch")/gcc-$arch/bin/$arch-conda-linux-gnu

# clang, which builds the libraries that cuspy carries, looks for its linker by this name.
mkdir -p target/portable/bin
ln -sf "$tools-ld" "target/portable/bin/$triple-ld"
# elfutils makes errors of the warnings of compilers that are newer than itself.
exec env PATH="$PWD/target/portable/bin:$PATH" "CC_$name=$tools-gcc" "AR_$name=$tools-ar" "CFLAGS_$name=-w" \
    "CARGO_TARGET_${name^^}_LINKER=$tools-gcc" CARGO_PROFILE_RELEASE_STRIP=symbols \
    CLANG_SYSROOT="$("$tools-gcc" -print-sysroot)" \
    cargo "$2" --locked --features cuspy/static --target "$triple" --target-dir target/portable "${@:3}"

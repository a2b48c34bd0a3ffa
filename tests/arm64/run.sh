#!/bin/bash
# run.sh PAGES...: runs the released binary for aarch64 on Debian's arm64 kernel with pages of each size (4k, 16k), in an
# emulated machine with no network and no disk. It needs no privileges. CUSPY_GUEST_COMMAND is a shell command to run
# there instead of the tests, and CUSPY_PROFILE=dev tests a debug build.
set -euo pipefail
cd "$(dirname "$0")/../.."

[[ " $*" =~ ^(\ (4k|16k))+$ ]] || {
    echo "run.sh: name some of: 4k 16k" >&2
    exit 2
}
real=$(tests/real/fetch.sh gcc-aarch64 arm64-root arm64-16k arm64-rust arm64-cuda driver-595 runtime-13)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
tools=$real/gcc-aarch64/bin/aarch64-conda-linux-gnu

# build CARGO_ARGUMENT...: puts the executables into the guest's /tests.
build() {
    local name path
    RUSTC=$real/arm64-rust/bin/rustc scripts/portable.sh aarch64 build "$@" --message-format json-render-diagnostics |
        jq -r 'select(.executable) | "\(.target.name) \(.executable)"' |
        while read -r name path; do "$tools-strip" --strip-debug -o "$root/tests/$name" "$path"; done
}

mkdir -p "$root"/{dev,proc,sys,tmp,tests,cuda,fixtures}
tar -C "$real/arm64-root" -c --exclude={./boot,./lib/modules,./usr/share,gconv} . | tar -C "$root" -x
build --workspace --bin cuspy --test capture
[[ ${CUSPY_PROFILE:-} == dev ]] || build --release --bin cuspy
MAKEFLAGS='' make -s -j"$(nproc)" -C tests/sim OUT="$PWD/target/sim-aarch64" CC="$tools-gcc" CXX="$tools-g++" LD="$tools-ld" \
    AR="$tools-ar" NM="$tools-nm" OBJCOPY="$tools-objcopy" STRIP="$tools-strip" REAL="$real" all \
    "$PWD"/target/sim-aarch64/{lib-full/libcuda{.so.1,rt.so.13},bin/nccl_job}
cp -r target/sim-aarch64 "$root/sim"
cp "$real/arm64-cuda/lib/libcudart.so.13" "$root/cuda"
cp "$real/arm64-cuda/lib/libnccl.so.2" "$root/cuda/libnccl-unchanged.so.2"
python3 -B tests/real/nccl/adapt.py "$real/arm64-cuda/lib/libnccl.so.2" "$root/cuda/libnccl.so.2"
cp tests/fixtures/*.cuspy "$root/fixtures"
install tests/arm64/{init,describe}.sh "$root"
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >"$root/etc/passwd"
if [[ ${CUSPY_GUEST_COMMAND:-} ]]; then
    echo "$CUSPY_GUEST_COMMAND" >"$root/command"
else
    cargo build --quiet --workspace --locked --bin cuspy
    (cd "$root/fixtures" && sh ../describe.sh "$OLDPWD/target/debug/cuspy" ./*.cuspy >../on-x86_64)
fi
chmod -R a+rX "$root"
(cd "$root" && find . | cpio --quiet --create --format newc --owner 0:0) >"$work/initramfs"

declare -A kernels=([4k]=arm64-root [16k]=arm64-16k)
for pages; do
    # The processor has pointer authentication, with an algorithm that is quick to emulate.
    timeout --foreground 1800 qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off -accel tcg -nic none -smp 2 -m 2560 \
        -nodefaults -no-reboot -display none -serial stdio -kernel "$real/${kernels[$pages]}"/boot/vmlinuz-* \
        -initrd "$work/initramfs" -append 'console=ttyAMA0 quiet panic=-1 oops=panic mitigations=off rdinit=/init.sh' </dev/null |
        sed -u 's/\r//' | tee "$work/log" | grep --line-buffered -v '^result: '
    grep -qx 'guest: passed' "$work/log"
    [[ -z ${CUSPY_GUEST_COMMAND:-} ]] || continue

    sed -n 's/^result: //p' "$work/log" | base64 -d | tar -xz -C target
    (cd target && sh ../tests/arm64/describe.sh debug/cuspy aarch64.cuspy | diff on-aarch64 -)
    echo "passed on aarch64 with pages of $pages, emulated. target/aarch64.cuspy was recorded there"
done

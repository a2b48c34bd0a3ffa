#!/bin/busybox sh
# shellcheck shell=dash
# The first process of run.sh's guest. Its last line says whether the tests passed.
/bin/busybox --install -s /bin 2>/dev/null
export PATH=/usr/bin:/bin CI=true CUSPY_GUEST=1 CUSPY_BIN=/tests/cuspy CUSPY_SIM_PREBUILT=/sim
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
chmod 1777 /tmp /dev/shm
ip link set lo up
echo "guest: Linux $(uname -rm)"

# Fails also if no test ran.
suite() {
    /tests/capture "$@" --color never 2>&1 | tee /tmp/suite.log
    grep -q '^test result: ok\. [1-9]' /tmp/suite.log
}

tests() {
    local status=0
    suite aarch64:: --ignored || status=1
    suite attach:: calls:: lifecycle:: stacks:: kernel_names:: nccl:: --skip load:: --skip faults:: --skip ::ptrace || status=1
    # Those that are left out need a compiler, gdb, the ptrace back end, or x86-64's programs or system calls.
    suite faults::agent:: faults::unwinding:: --skip ::ebpf --skip ptrace --skip ::programs_that --skip _launcher --skip gdb \
        --skip second_cuspy --skip sandboxed --skip a_blind_spot || status=1
    (cd /fixtures && /describe.sh /tests/cuspy ./*.cuspy | diff /on-x86_64 -) || status=1
    (cd /tmp && /describe.sh /tests/cuspy aarch64.cuspy >on-aarch64)
    tar -cz -C /tmp aarch64.cuspy on-aarch64 | base64 | sed 's/^/result: /'
    return $status
}

if [ -f /command ]; then sh /command; else tests; fi && verdict=passed || verdict=failed
if dmesg | grep -E 'BUG:|WARNING:.*(trace|events|bpf)'; then verdict=failed; fi
echo "guest: $verdict"
poweroff -f

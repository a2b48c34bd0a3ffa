// A small library with one of each thing that cuspy parses. It is never run.
#define FRAME __attribute__((noinline, noclone, visibility("protected")))

extern "C" void imported(const void *, const void *);
extern "C" char imported_data[];

static inline __attribute__((always_inline)) void inlined() { imported("kernel", imported_data); }

namespace seed {
template <int N, typename T> FRAME T kernel(T value) {
    inlined();
    return value + N;
}
}

extern "C" {
FRAME void variable_frame(unsigned long size) {
    imported(__builtin_alloca(size), nullptr);
    seed::kernel<4>(1.0f);
}

FRAME void tail_call(unsigned long size) { variable_frame(size); }

FRAME int with_switch(int choice, void (*callback)()) {
    switch (choice) {
    case 0: tail_call(1); return 3;
    case 1: callback(); return 1;
    case 2: inlined(); return 4;
    case 3: return choice * seed::kernel<2>(choice);
    case 4: __builtin_trap();
    default: return 0;
    }
}

FRAME int main() { return with_switch(1, nullptr) + 1; }
}

// An outermost frame, and a signal's return with and without call frame information that holds expressions.
asm(R"(
    .text
    .type start, @function
start:
    .cfi_startproc
    .cfi_undefined rip
    call main
    hlt
    .cfi_endproc
    .size start, . - start

    .type signal_return, @function
signal_return:
    .cfi_startproc
    .cfi_signal_frame
    .cfi_escape 0x0f, 3, 0x77, 8, 0x06
    .cfi_escape 0x10, 16, 2, 0x77, 16
    call main
    mov $15, %rax
    syscall
    .cfi_endproc
    call main
    mov $15, %rax
    syscall
    .size signal_return, . - signal_return
)");

/* The functions that faults/agent.c calls, for aarch64. Between them they begin in each way that is patched differently. */
#pragma once

#define FRAME_RECORD "stp x29, x30, [sp, #-16]!\n mov x29, sp\n"
#define LEAVE "ldp x29, x30, [sp], #16\n"
#define SIGN "hint #25\n"
#define AUTHENTICATE "hint #29\n"

FUNCTION(cudaStreamQuery, SIGN FRAME_RECORD LEAVE AUTHENTICATE "mov w0, #0\n ret");
FUNCTION(cudaMalloc, "cbz x0, 1f\n adrp x2, size\n cbnz x0, 2f\n 1: brk #0\n 2: ldr x2, [x2, :lo12:size]\n str x2, [x0]\n"
                     "mov w0, #0\n ret\n .pushsection .data\n .balign 8\n size: .quad 4096\n .popsection");
FUNCTION(cudaLaunchKernelExC, "mov w0, #1\n ret");
FUNCTION(cudaMemGetInfo, "sub sp, sp, #16\n add sp, sp, #16\n mov w0, #0\n ret");
/* Calls its argument. */
FUNCTION(cudaEventSynchronize, FRAME_RECORD "mov x1, x0\n mov x0, #0\n blr x1\n" LEAVE "mov w0, #0\n ret");
/* Adds its two floating-point arguments. */
FUNCTION(cudaEventQuery, "hint #34\n" FRAME_RECORD LEAVE "fadd d0, d0, d1\n ret");
/* Gives the 16th word on its stack. */
FUNCTION(cudaIpcOpenEventHandle, "ldr w0, [sp, #120]\n ret");
/* The first instruction of these loads from beside the code. */
FUNCTION(cudaEventRecord, "ldr w0, 1f\n ret\n 1: .word 0");
FUNCTION(cudaEventDestroy, "ldr w0, 1f\n ret\n 1: .word 0");

static int last_stack_word(void) {
#define EIGHT(word) word, word, word, word, word, word, word, word
    int last_word(EIGHT(long), EIGHT(long), EIGHT(long)) __asm__("cudaIpcOpenEventHandle");
    return last_word(EIGHT(0), EIGHT(0), 0, 0, 0, 0, 0, 0, 0, 29);
}

static int keeps_registers(void) {
#define NUMBERS "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18"
    register long changed __asm__("x0");
    __asm__ volatile(".irp n, " NUMBERS "\n mov x\\n, #\\n\n .endr\n bl cudaStreamQuery\n"
                     ".irp n, " NUMBERS "\n sub x\\n, x\\n, #\\n\n orr x0, x0, x\\n\n .endr"
                     : "=r"(changed)::"x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                       "x15", "x16", "x17", "x18", "x30", "cc", "memory");
    return !changed;
}

/* The functions that faults/agent.c calls, for x86-64. */
#pragma once

#define PROLOGUE "push %rbx\n sub $16, %rsp\n add $16, %rsp\n pop %rbx\n"

FUNCTION(cudaStreamQuery, PROLOGUE "xor %eax, %eax\n ret");
FUNCTION(cudaMalloc, PROLOGUE "movq $4096, (%rdi)\n xor %eax, %eax\n ret");
FUNCTION(cudaLaunchKernelExC, PROLOGUE "mov $1, %eax\n ret");
FUNCTION(cudaMemGetInfo, PROLOGUE "xor %eax, %eax\n ret");
/* Calls its argument. */
FUNCTION(cudaEventSynchronize, PROLOGUE "push %rbx\n call *%rdi\n pop %rbx\n xor %eax, %eax\n ret");
/* Adds its two floating-point arguments. */
FUNCTION(cudaEventQuery, PROLOGUE "addsd %xmm1, %xmm0\n ret");
/* Gives the 30th word on its stack. */
FUNCTION(cudaIpcOpenEventHandle, PROLOGUE "mov 240(%rsp), %eax\n ret");
FUNCTION(cudaEventRecord, "dec %edi\n 1: dec %edi\n jg 1b\n mov %edi, %eax\n ret");
FUNCTION(cudaEventDestroy, "xor %eax, %eax\n ret");
FUNCTION(next_function, "mov $1, %eax\n ret");

static int last_stack_word(void) {
    struct long_argument { long words[30]; };
    int last_word(struct long_argument) __asm__("cudaIpcOpenEventHandle");
    return last_word((struct long_argument){.words[29] = 29});
}

static int keeps_registers(void) {
    long changed;
    __asm__ volatile("sub $128, %%rsp\n mov $1, %%edi\n mov $2, %%esi\n mov $3, %%edx\n mov $4, %%ecx\n mov $5, %%r8d\n"
                     "mov $6, %%r9d\n mov $7, %%r10d\n mov $8, %%r11d\n call cudaStreamQuery\n add $128, %%rsp\n"
                     "lea -36(%%rdi, %%rsi), %%rax\n add %%rdx, %%rax\n add %%rcx, %%rax\n add %%r8, %%rax\n"
                     "add %%r9, %%rax\n add %%r10, %%rax\n add %%r11, %%rax"
                     : "=a"(changed)::"rdi", "rsi", "rdx", "rcx", "r8", "r9", "r10", "r11", "memory");
    return !changed;
}

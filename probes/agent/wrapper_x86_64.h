/* The wrapper, which every patched function jumps to, with its site in r11 and the program's r11 16 bytes below the stack
 * pointer. It either calls the function's displaced code, or jumps to it with the stack as it was.
 *
 * Launches, synchronises and most other calls are plain, and find room in their thread's block. The wrapper records those
 * itself, since C would take twice the instructions. It leaves anything unusual to `enter` and `on_return` in calls.h, before it
 * has moved the cursor.
 *
 * It keeps the registers that the ABI lets a function change too, since a compiler may know that this function does not.
 * Its frame is measured from the stack pointer, which is all that is known of a sleeping thread. */
#pragma once

BESIDE_WRAPPER __attribute__((naked, aligned(64))) void wrapper(void)
{
	FIELD(frame, arguments); FIELD(frame, result); FIELD(frame, r10); FIELD(frame, r11); FIELD(frame, rbx);
	FIELD(frame, site); FIELD(frame, self); FIELD(frame, time); FIELD(frame, generation); FIELD(frame, serial);
	FIELD(frame, displaced); FIELD(frame, return_address); FIELD(frame, caller_words);
	FIELD(site, call); FIELD(site, flags); FIELD(site, recorded_words); FIELD(site, stack_words); FIELD(site, python);
	FIELD(thread, generation); FIELD(thread, slot); FIELD(thread, frames); FIELD(thread, own_caller);
	FIELD(thread, stack_start); FIELD(thread, stack_end);
	FIELD(process, generation); FIELD(process, blocks); FIELD(process, block_words); FIELD(process, counts_cycles);
	FIELD(process, only_slot); FIELD(process, slow_ticks); FIELD(process, stack_due);
	FIELD(slot, lost); FIELD(record, time); FIELD(record, lost); FIELD(record, words); FIELD(record, result);
	CONSTANT(FRAME, sizeof(struct frame)); CONSTANT(SITE, sizeof(struct site)); CONSTANT(RECORD, sizeof(struct record));
	CONSTANT(PLAIN, PLAIN); CONSTANT(PLAIN_WORDS, PLAIN_WORDS); CONSTANT(MAX_DEPTH, MAX_DEPTH);
	CONSTANT(ENTRY, ENTRY); CONSTANT(RETURN, RETURN); CONSTANT(NOT_READY, NOT_READY); CONSTANT(PYTHON_ALWAYS, PYTHON_ALWAYS);
	CONSTANT(ALWAYS, STACK_ALWAYS); CONSTANT(IF_SLOW, STACK_IF_SLOW); CONSTANT(IF_FAILED, STACK_IF_FAILED);
	CONSTANT(BLOCK_WORDS, BLOCK_WORDS); CONSTANT(PREFETCHED, PREFETCHED_BYTES); CONSTANT(PER_CLAIM, RECORDS_PER_CLAIM);

	/* The bytes of a cursor that hold its depth and the start of its serial, and what adds one to each. */
	__asm__(".set DEPTH, 4; .set SERIAL, 5; .set ONE_LEVEL, 1 << 32; .set ONE_RECORD, 1 << 40\n"
		".macro save register, offset\n mov \\register, \\offset(%rsp)\n .endm\n"
		".macro load register, offset\n mov \\offset(%rsp), \\register\n .endm\n"
		/* The registers that the wrapper itself uses, apart from r11, and the further ones that C uses. */
		".macro scratch op\n"
		"	\\op %rsi, frame.arguments+8; \\op %rdx, frame.arguments+16; \\op %rcx, frame.arguments+24\n"
		"	\\op %rax, frame.result; \\op %r10, frame.r10\n"
		".endm\n"
		".macro others op\n"
		"	\\op %rdi, frame.arguments; \\op %r8, frame.arguments+32; \\op %r9, frame.arguments+40\n"
		".endm\n"

		/* `has_queue`, for a plain site in r11. Gives the thread in r10, its generation in rax, its slot in rsi, its
		 * cursor in rcx and its depth in edx. */
		".macro find_queue otherwise\n"
		"	testb $PLAIN, site.flags(%r11); jz \\otherwise\n"
		"	mov thread@gottpoff(%rip), %r10\n"
		"	mov %fs:thread.generation(%r10), %rax\n"
		"	cmp process+process.generation(%rip), %rax; jne \\otherwise\n"
		"	mov %fs:thread.slot(%r10), %rsi\n"
		"	mov (%rsi), %rcx\n"
		"	movzbl DEPTH(%rsi), %edx\n"
		".endm\n"

		/* `has_room`, for a record that takes the cursor from rcx to r10. */
		".macro check_room otherwise\n"
		"	mov %ecx, %eax; xor %r10d, %eax\n"
		"	cmp $BLOCK_WORDS, %eax; jae \\otherwise\n"
		"	cmp process+process.block_words(%rip), %ecx; jae \\otherwise\n"
		".endm\n"

		/* As `find_queue`, at a return, with the call's own depth in edx and room for its record up to r10. */
		".macro find_call\n"
		"	load %r11, frame.site\n"
		"	find_queue .Lon_return\n"
		"	cmp frame.generation(%rsp), %rax; jne .Lon_return\n"
		"	sub $1, %edx; cmp $MAX_DEPTH, %edx; jae .Lon_return\n"
		"	cmp %fs:thread.frames(%r10, %rdx, 8), %rsp; jne .Lon_return\n"
		"	lea RECORD/8(%rcx), %r10\n"
		"	check_room .Lon_return\n"
		".endm\n"

		/* `ordered_cycles`, into rdx. The fenced reading lies out of line. */
		".macro read_time name\n"
		"	cmp process+process.only_slot(%rip), %rsi; jne .Lfenced_\\name\n"
		"	rdtsc\n"
		"	cmp process+process.only_slot(%rip), %rsi; jne .Lfenced_\\name\n"
		".Ltimed_\\name:\n"
		"	shl $32, %rdx; or %rax, %rdx\n"
		".endm\n"
		".macro fenced_time name, otherwise\n"
		".Lfenced_\\name:\n"
		"	cmpb $0, process+process.counts_cycles(%rip); je \\otherwise\n"
		"	lfence; rdtsc\n"
		"	cmpq $0, process+process.only_slot(%rip); je 1f\n"
		"	movq $0, process+process.only_slot(%rip); jmp .Ltimed_\\name\n"
		"1:	testb $PER_CLAIM-1, SERIAL(%rsi); jnz .Ltimed_\\name\n"
		"	mov %rsi, process+process.only_slot(%rip); mfence; lfence; jmp .Ltimed_\\name\n"
		".endm\n"

		/* `begin_record`: moves the cursor to r10 plus `step`. Gives the record in `at`, with its time and losses. */
		".macro begin_record step, at, otherwise\n"
		"	movabs $\\step, %rax; add %rax, %r10\n"
		"	mov %rcx, %rax; cmpxchg %r10, (%rsi); jne \\otherwise\n"
		"	mov %ecx, %eax; mov process+process.blocks(%rip), \\at; lea (\\at, %rax, 8), \\at\n"
		"	prefetchw PREFETCHED(\\at)\n"
		"	mov %rdx, record.time(\\at)\n"
		"	mov slot.lost(%rsi), %eax; mov %eax, record.lost(\\at)\n"
		".endm\n"

		/* Copies one argument to the record in r10, unless it has all of its edx words. */
		".macro record_word index, register, offset\n"
		"	cmp $\\index, %edx; je .Lrecorded\n"
		"	.ifnb \\offset\n load \\register, \\offset\n .endif\n"
		"	mov \\register, RECORD+8*(\\index)(%r10)\n"
		".endm\n"

		"	.cfi_personality 0x1b, on_unwind\n"
		"	push %rbp\n"
		"	.cfi_def_cfa_offset 16\n"
		"	.cfi_offset %rbp, -16\n"
		"	mov %rsp, %rbp\n"
		"	sub $FRAME-16, %rsp\n"
		"	.cfi_def_cfa_offset FRAME\n"
		"	scratch save\n"
		"	save %r11, frame.site\n"
		"	lea SITE(%r11), %rax; save %rax, frame.displaced\n"
		"	find_queue .Lenter\n"
		"	save %rax, frame.generation\n"
		"	cmpq $0, %fs:thread.own_caller(%r10); jne .Lenter\n"
		"	cmp %fs:thread.stack_start(%r10), %rsp; jb .Lenter\n"
		"	lea FRAME+8*PLAIN_WORDS(%rsp), %rax; cmp %fs:thread.stack_end(%r10), %rax; ja .Lenter\n"
		"	lea wrapper_return(%rip), %rax; cmp %rax, frame.return_address(%rsp); je .Ltail_call\n"
		".Lis_new_call:\n"
		"	test %edx, %edx; jnz .Lnested\n"
		".Lhas_depth:\n"
		"	save %rsp, frame.self\n"
		"	mov %rsp, %fs:thread.frames(%r10, %rdx, 8)\n"
		"	movzbl site.recorded_words(%r11), %eax; lea RECORD/8(%rcx, %rax), %r10\n"
		"	check_room .Lenter\n"
		"	read_time entry\n"
		"	save %rdx, frame.time\n"
		"	begin_record ONE_RECORD+ONE_LEVEL, %r10, .Lenter\n"
		"	movzbl site.recorded_words(%r11), %edx; mov %edx, record.words(%r10)\n"
		"	record_word 0, %rdi\n"
		"	.irp i, 1, 2, 3\n record_word \\i, %rax, frame.arguments+8*\\i\n .endr\n"
		/* A longer record takes two cache lines. */
		"	prefetchw PREFETCHED+64(%r10)\n"
		"	record_word 4, %r8\n"
		"	record_word 5, %r9\n"
		"	.irp i, 0, 1, 2, 3, 4, 5\n record_word 6+\\i, %rax, frame.caller_words+8*\\i\n .endr\n"
		/* The head: kind, depth, bytes, call and serial. */
		".Lrecorded:\n"
		"	shr $32, %rcx; mov %ecx, %eax; shr $8, %eax; save %eax, frame.serial\n"
		"	shl $16, %eax; mov site.call(%r11), %ax; shl $32, %rax\n"
		"	shl $19, %edx; mov %cl, %dh\n"
		"	lea ENTRY+(RECORD<<16)(%rax, %rdx), %rax; mov %rax, (%r10)\n"
		"	cmpb $0, site.stack_words(%r11); je .Lcall\n"
		"	.irp i, 0, 1, 2, 3, 4, 5\n load %rax, frame.caller_words+8*\\i; save %rax, 8*\\i\n .endr\n"
		".Lcall:\n"
		"	scratch load\n"
		"	load %r11, frame.r11\n"
		"	call *frame.displaced(%rsp)\n"

		"wrapper_return:\n"
		"	scratch save\n"
		"	save %r11, frame.r11\n"
		"	find_call\n"
		/* `record_stacks`: an outermost call takes the slow way if it may get a native stack. */
		"	cmpb $PYTHON_ALWAYS, site.python(%r11); jne 1f\n"
		"	test %edx, %edx; jnz 1f\n"
		"	cmpl $0, frame.result(%rsp); jne .Lon_return\n"
		"	testb $IF_SLOW|ALWAYS, site.flags(%r11); jnz .Lon_return\n"
		"	others save\n"
		"	mov %r11, %rdi; load %rdx, frame.time; call record_python_stack\n"
		"	others load\n"
		"	find_call\n"
		"1:	read_time return\n"
		"	cmpb $1, DEPTH(%rsi); jne .Lno_stack\n"
		"	load %eax, frame.result; test %eax, %eax; jz 1f\n"
		"	cmp $NOT_READY, %eax; je 1f\n"
		"	testb $IF_FAILED, site.flags(%r11); jz 1f\n"
		"	cmpb $0, site.python(%r11); jne .Lon_return\n"
		"	cmp process+process.stack_due(%rip), %rdx; jmp 3f\n"
		"1:	testb $IF_SLOW|ALWAYS, site.flags(%r11); jz .Lno_stack\n"
		"	testb $ALWAYS, site.flags(%r11); jnz .Lon_return\n"
		"	cmp process+process.stack_due+24(%rip), %rdx; jae .Lon_return\n"
		"	mov %rdx, %rax; sub frame.time(%rsp), %rax\n"
		"	cmp process+process.slow_ticks(%rip), %rax\n"
		"3:	jae .Lon_return\n"
		".Lno_stack:\n"
		"	begin_record ONE_RECORD-ONE_LEVEL, %r11, .Lon_return\n"
		"	load %eax, frame.result; mov %eax, record.result(%r11)\n"
		"	shr $24, %r10; and $0xff00, %r10d\n"
		"	load %eax, frame.serial; shl $48, %rax\n"
		"	lea RETURN+(RECORD<<16)(%rax, %r10), %rax; mov %rax, (%r11)\n"
		"	movq $0, frame.self(%rsp)\n"
		".Lreturn:\n"
		"	scratch load\n"
		"	load %r11, frame.r11\n"
		"	.cfi_remember_state\n"
		"	leave\n"
		"	.cfi_def_cfa_offset 8\n"
		"	.cfi_restore %rbp\n"
		"	ret\n"
		"	.cfi_restore_state\n"

		/* `is_in_flight`, for the enclosing call. */
		".Lnested:\n"
		"	cmp $MAX_DEPTH, %edx; jae .Lenter\n"
		"	mov %fs:thread.frames-8(%r10, %rdx, 8), %rax; cmp %rsp, %rax; jbe .Lenter\n"
		"	add $FRAME, %rax; cmp %fs:thread.stack_end(%r10), %rax; ja .Lenter\n"
		"	sub $FRAME, %rax; cmp %rax, frame.self(%rax); jne .Lenter\n"
		"	jmp .Lhas_depth\n"
		/* `is_reentry`, for one tail call. */
		".Ltail_call:\n"
		"	cmp %r11, FRAME+frame.site(%rsp); je .Lenter\n"
		"	cmp %rax, FRAME+frame.return_address(%rsp); je .Lenter\n"
		"	jmp .Lis_new_call\n"
		"	fenced_time entry, .Lenter\n"
		"	fenced_time return, .Lon_return\n"

		".Lon_return:\n"
		"	others save\n"
		"	save %rbx, frame.rbx; save %r12, frame.rbx+8; save %r13, frame.rbx+16\n"
		"	save %r14, frame.rbx+24; save %r15, frame.rbx+32\n"
		"	mov %rsp, %rdi; call on_return\n"
		"	others load\n"
		"	jmp .Lreturn\n"
		".Lenter:\n"
		"	others save\n"
		"	mov %rsp, %rdi; call enter\n"
		"	others load\n"
		"	test %al, %al; jnz .Lcall\n"
		"	scratch load\n"
		"	load %r11, frame.r11\n"
		"	leave\n"
		"	.cfi_def_cfa_offset 8\n"
		"	.cfi_restore %rbp\n"
		"	jmp *frame.displaced-FRAME+8(%rsp)\n");
}

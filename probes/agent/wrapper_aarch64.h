/* The wrapper, which every patched function jumps to, with its site in x16. It either calls the function's displaced code,
 * or jumps to it with the stack as it was. `enter` and `on_return` in calls.h do the recording.
 *
 * It keeps the registers that the ABI lets a function change too, since a compiler may know that this function does not.
 * No compiler can know that of x16 and x17, which the linker may use between any call and its function. */
#pragma once

BESIDE_WRAPPER __attribute__((naked)) void wrapper(void)
{
	FIELD(frame, arguments); FIELD(frame, site); FIELD(frame, x19_to_x28); FIELD(frame, x29);
	CONSTANT(FRAME, sizeof(struct frame)); CONSTANT(SITE, sizeof(struct site));

	__asm__(".macro pair op, offset, first, second, rest:vararg\n"
		"	\\op x\\first, x\\second, [sp, #\\offset]\n"
		"	.ifnb \\rest\n pair \\op, \\offset+16, \\rest\n .endif\n"
		".endm\n"
		/* The site follows x18 in the frame. */
		".macro registers op\n"
		"	pair \\op, frame.arguments, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18, 16\n"
		".endm\n"
		".macro leave\n"
		"	.cfi_remember_state\n"
		"	ldp x29, x30, [sp, #frame.x29]\n"
		"	add sp, sp, #FRAME\n"
		"	.cfi_def_cfa_offset 0\n .cfi_restore x29\n .cfi_restore x30\n"
		".endm\n"

		"	.cfi_personality 0x1b, on_unwind\n"
		"	sub sp, sp, #FRAME\n"
		"	.cfi_def_cfa_offset FRAME\n"
		"	stp x29, x30, [sp, #frame.x29]\n"
		"	.cfi_offset x29, -16\n .cfi_offset x30, -8\n"
		"	add x29, sp, #frame.x29\n"
		"	registers stp\n"
		"	mov x0, sp\n bl enter\n tst w0, #1\n"
		"	registers ldp\n"
		"	add x16, x16, #SITE\n"
		"	b.ne 1f\n"
		"	leave\n"
		"	br x16\n"
		"	.cfi_restore_state\n"
		"1:	blr x16\n"

		"wrapper_return:\n"
		"	ldr x16, [sp, #frame.site]\n"
		"	registers stp\n"
		"	pair stp, frame.x19_to_x28, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28\n"
		"	mov x0, sp\n bl on_return\n"
		"	registers ldp\n"
		"	leave\n"
		"	ret\n"
		"	.cfi_restore_state\n");
}

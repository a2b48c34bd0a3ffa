/* For scenarios that bring a static runtime of their own, written in assembly, in order to choose its instructions. */
#pragma once

#define FUNCTION(name, body) \
    __asm__(".pushsection .text\n.type " #name ", @function\n" #name ":\n" body "\n.size " #name ", . - " #name "\n.popsection")

/* A static runtime is known by symbols with such a name. */
int libcudart_static_0(void) { return 42; }

/* looping_wait [TURNS]: waits in a cudaStreamSynchronize of its own, whose loop jumps back to the function's first
 * instruction. With TURNS, it makes two waits of that many turns. Without, its one wait never ends. */
#include "scenario.h"
#include "static_runtime.h"

struct countdown {
    int left, step;
};

FUNCTION(cudaStreamSynchronize, "1: nop\n mov 4(%rdi), %eax\n sub %eax, (%rdi)\n jg 1b\n xor %eax, %eax\n ret");

int main(int argc, char **argv) {
    ready_to_hang();
    for (int i = 0; i < 2; i++) {
        struct countdown turns = {argc > 1 ? atoi(argv[1]) : 1, argc > 1};
        CHECK(cudaStreamSynchronize((void *)&turns));
        REQUIRE(turns.left == 0);
    }
    return 0;
}

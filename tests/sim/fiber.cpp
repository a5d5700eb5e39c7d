#include "tests/sim/fiber.cuh"

#include <sys/mman.h>

#include "tests/sim/machine.cuh"

constexpr size_t STACK_BYTES = 256 << 10;
/* Linux gives a process 65,530 mappings, and the collectives of eight large cards keep twice as many threads waiting.
 */
constexpr size_t STACKS_PER_MAPPING = 32;

fiber *fiber_left;

#ifdef SIM_UCONTEXT

static void prepare(fiber *f, char *stack, size_t bytes, void (*entry)())
{
    getcontext(&f->context);
    f->context.uc_stack.ss_sp = stack;
    f->context.uc_stack.ss_size = bytes;
    makecontext(&f->context, entry, 0);
}

#else

/* It ends in a jump because a return would always be mispredicted, whereas the lanes of a warp all go to one place. */
asm(R"(
    .pushsection .text
    .globl sim_switch_stacks
    .type sim_switch_stacks, @function
    .p2align 5
sim_switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .size sim_switch_stacks, . - sim_switch_stacks
    .popsection
)");

/* Six saved registers, where to go, and a null return address that ends backtraces. */
static void prepare(fiber *f, char *stack, size_t bytes, void (*entry)())
{
    void **frame = reinterpret_cast<void **>(stack + bytes) - 8;

    frame[6] = reinterpret_cast<void *>(entry);
    f->top = frame;
}

#endif

void fiber_create(fiber *f, void (*entry)())
{
    static size_t created;
    static char *mapping;

    if (created % STACKS_PER_MAPPING == 0) {
        mapping = map_guarded(STACKS_PER_MAPPING * STACK_BYTES);
        madvise(mapping, STACKS_PER_MAPPING * STACK_BYTES, MADV_NOHUGEPAGE);
    }
    char *stack = mapping + created % STACKS_PER_MAPPING * STACK_BYTES;

    /* Stacks that all began at the end of a page would fight over the same few sets of the cache. */
    f->stack = stack;
    f->stack_bytes = STACK_BYTES - created++ * 7 % 64 * 64;
    prepare(f, stack, f->stack_bytes, entry);
}

// The emulator's scheduler, which runs a grid on the CPU: one block at a time, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and so does each lane within it. So a missing barrier
// gives a wrong answer in one of the two orders, however rarely it would on a GPU.

#include <stdlib.h>
#include <ucontext.h>

#include "fibers.h"

namespace {

constexpr unsigned long STACK_BYTES = 256 << 10;

typedef void *Saved[5];  // The buffer of __builtin_setjmp.

struct Fiber {
  Saved resume;
  Waiting state;
  bool exists;
};

Machine machine;
Fiber fibers[MAX_THREADS];
Saved scheduler;
void (*kernel)(Machine *);

// This uses the compiler's longjmp. A sanitiser replaces the C library's, and takes a change of stack for an error.
__attribute__((noinline)) void jump(Saved to) { __builtin_longjmp(to, 1); }

// Suspend the running fiber, and return to the scheduler.
void wait(Waiting why) {
  Fiber &self = fibers[machine.thread.x];
  self.state = why;
  if (!__builtin_setjmp(self.resume)) jump(scheduler);
}

// The main function of a fiber, which is reused for every block and every launch.
void live() {
  for (;;) {
    kernel(&machine);
    wait(FINISHED);
  }
}

// Run a thread until it next waits. Its fiber is started by ucontext, and resumed by jumps, which need no system call.
__attribute__((noinline)) void resume(unsigned thread) {
  machine.thread.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (fibers[thread].exists) jump(fibers[thread].resume);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {};
  start.uc_stack.ss_sp = malloc(STACK_BYTES);
  start.uc_stack.ss_size = STACK_BYTES;
  if (!start.uc_stack.ss_sp) {
    machine.fault = "there is no memory for its threads";
    return;
  }
  makecontext(&start, live, 0);
  fibers[thread].exists = true;
  setcontext(&start);
}

// Run a warp until all its lanes have finished or wait at the block's barrier, and return which.
Waiting run_warp(unsigned first, bool reverse) {
  for (;;) {
    for (unsigned lane = 0; lane < 32; ++lane) resume(first + (reverse ? 31 - lane : lane));
    Waiting state = fibers[first].state;
    for (unsigned lane = 0; lane < 32; ++lane)
      if (fibers[first + lane].state != state) machine.fault = "the lanes of a warp do not all reach one barrier";
    if (state != AT_WARP_BARRIER || machine.fault) return state;
  }
}

// Run each warp to the block's next barrier, again and again, until they have finished.
void run_block(unsigned warps, bool reverse) {
  for (unsigned finished = 0; finished == 0 && !machine.fault;) {
    for (unsigned warp = 0; warp < warps && !machine.fault; ++warp)
      finished += run_warp(32 * (reverse ? warps - 1 - warp : warp), reverse) == FINISHED;
    if (finished % warps && !machine.fault) machine.fault = "some warps finished while others wait at a barrier";
  }
}

}  // namespace

// Run every block of a launch. Return what went wrong, or null.
extern "C" const char *run_grid(void (*entry)(Machine *), unsigned blocks, unsigned threads,
                                const unsigned long long *arguments, unsigned long count, bool reverse) {
  kernel = entry;
  machine.wait = wait;
  machine.arguments = arguments;
  machine.argument_count = count;
  machine.fault = nullptr;
  for (unsigned block = 0; block < blocks && !machine.fault; ++block) {
    machine.block.x = reverse ? blocks - 1 - block : block;
    run_block(threads / 32, reverse);
  }
  if (machine.fault)  // Fibers that wait in the middle of the kernel are abandoned.
    for (Fiber &fiber : fibers) fiber.exists &= fiber.state == FINISHED;
  for (unsigned char &turn : machine.turn) turn = 0;
  return machine.fault;
}

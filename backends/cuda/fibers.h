// The state that an emulated kernel shares with the scheduler of its threads, in fibers.cpp.

enum Waiting { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
enum { MAX_THREADS = 1024 };

// A slot in which one lane leaves a value for the rest of its warp.
struct alignas(16) Place { char bytes[48]; };
struct Position { unsigned x; };

struct Machine {
  Position block, thread;  // The blockIdx and threadIdx of the running fiber.
  void (*wait)(Waiting);   // The function that suspends the running fiber.
  const unsigned long long *arguments;
  unsigned long argument_count;
  const char *fault;  // The reason that the launch was stopped, or null.
  // A thread uses the two sets of places in turn, so that it cannot overwrite a value that another has yet to read.
  Place places[2][MAX_THREADS];
  unsigned char turn[MAX_THREADS];
};

// What an emulated kernel and the scheduler of its threads share.

enum Waiting { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
enum { MAX_THREADS = 1024 };

struct alignas(16) Place { char bytes[48]; };
struct Position { unsigned x; };

struct Machine {
  Position block, thread;
  void (*wait)(Waiting);
  const unsigned long long *arguments;
  unsigned long argument_count;
  const char *fault;
  // For what the lanes of a warp pass to each other. They use the two sets in turn.
  Place places[2][MAX_THREADS];
  unsigned char turn[MAX_THREADS];
};

// C++ versions of CUDA's built-ins and of the prelude's PTX, which the emulator puts before a kernel's source.
// The warp-wide instructions follow the PTX manual's description of each lane's fragment.

#include <time.h>

#include "fibers.h"

#define NG_EMULATED
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.
#define __align__(bytes) __attribute__((aligned(bytes)))

static Machine *ng_machine;
#define blockIdx (ng_machine->block)
#define threadIdx (ng_machine->thread)
static inline void __syncthreads() { ng_machine->wait(AT_BLOCK_BARRIER); }
static inline void __syncwarp() { ng_machine->wait(AT_WARP_BARRIER); }

static inline int atomicCAS(int *at, int expected, int value) {
  int old = *at;
  if (old == expected) *at = value;
  return old;
}

static inline unsigned long long ng_clock() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

#define NG_MATH_1(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define NG_MATH_2(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
NG_MATH_1(fabs) NG_MATH_1(floor) NG_MATH_1(ceil) NG_MATH_1(rint) NG_MATH_1(sqrt) NG_MATH_1(exp) NG_MATH_1(log)
NG_MATH_1(tanh) NG_MATH_1(erf) NG_MATH_1(sin) NG_MATH_1(cos) NG_MATH_1(atan)
NG_MATH_2(pow) NG_MATH_2(fmod) NG_MATH_2(copysign)
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;

template <class To, class From> static inline To reinterpreted(From x) {
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}

static inline float ng_max(float a, float b) { return a > b || a != a ? a : b; }
static inline float ng_min(float a, float b) { return a < b || a != a ? a : b; }

static inline float ng_from_f16(unsigned short x) {
  int exponent = x >> 10 & 31, fraction = x & 1023;
  float size = exponent == 0    ? fraction * 0x1p-24f
               : exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
                                : reinterpreted<float>((exponent + 112) << 23 | fraction << 13);
  return x >> 15 ? -size : size;
}

// Drop the low `count` bits, rounding to the nearest with ties to even.
static inline unsigned rounded_off(unsigned bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline unsigned short ng_to_f16(float x) {
  float size = fabsf(x);
  unsigned half = x != x              ? 0x7FFF
                  : size >= 65520     ? 0x7C00
                  : size < 0x1p-14f   ? (unsigned)rintf(size * 0x1p24f)
                                      : rounded_off(reinterpreted<unsigned>(size) - (112u << 23), 13);
  return half | (reinterpreted<unsigned>(x) >> 16 & 0x8000);
}

static inline unsigned short ng_to_bf16(float x) { return x != x ? 0x7FFF : rounded_off(reinterpreted<unsigned>(x), 16); }

// Round to tf32's 10 bits of fraction, with ties away from zero.
static inline float ng_round_tf32(float x) {
  return x != x ? x : reinterpreted<float>((reinterpreted<unsigned>(x) + 0x1000) & ~0x1FFFu);
}

// Store this lane's value, wait for the warp, and return the places of its 32 lanes. They are valid until the warp's
// next wait.
template <class T> static inline Place *share(T value) {
  static_assert(sizeof(T) <= sizeof(Place), "a place must hold it");
  unsigned thread = threadIdx.x;
  Place *places = ng_machine->places[ng_machine->turn[thread] ^= 1] + (thread & ~31u);
  __builtin_memcpy(places + (thread & 31), &value, sizeof value);
  __syncwarp();
  return places;
}

template <class T> static inline T __shfl_xor_sync(unsigned, T value, int bits) {
  return *(T *)(share(value) + ((threadIdx.x & 31) ^ bits));
}

template <class T, int N> struct Pack;
// Four lanes that convert to the prelude's Pack, which is not yet defined here.
template <class T> struct Four {
  T lane[4];
  template <class U> operator Pack<U, 4>() const { return {{lane[0], lane[1], lane[2], lane[3]}}; }
};

// This is `ldmatrix`. Lane 8m + r gives the address of row r of matrix m, and each lane gets a pair from each matrix.
static __attribute__((noinline, unused)) Four<unsigned> load_matrices(const unsigned short *row, bool transposed) {
  if ((unsigned long)row % 16) ng_machine->fault = "a row that ldmatrix reads is not aligned to 16 bytes";
  Place *rows = share(row);
  int group = (threadIdx.x & 31) / 4, pair = 2 * (threadIdx.x % 4);
  Four<unsigned> words = {};
  for (int matrix = 0; matrix < 4; ++matrix)
    for (int half = 0; half < 2; ++half) {
      int line = transposed ? pair + half : group, along = transposed ? group : pair + half;
      words.lane[matrix] |= (unsigned)(*(const unsigned short **)(rows + 8 * matrix + line))[along] << 16 * half;
    }
  return words;
}
#define ng_load_matrices(row) load_matrices(row, false)
#define ng_load_matrices_transposed(row) load_matrices(row, true)

// With g = lane / 4 and t = lane % 4, and n elements in a word, a lane holds:
//   word w of A: row g + 8 (w % 2), terms from n (t + 4 (w / 2))
//   word w of B: column g, terms from n (t + 4 w)
//   sum i: row g + 8 (i / 2), column 2 t + i % 2
struct Fragments { float a[4][2], b[2][2]; };

// This is `mma.sync`, on fragments that are already converted to float.
static __attribute__((noinline, unused)) Four<float> multiply(Fragments own, Four<float> sums) {
  Place *warp = share(own);
  int group = (threadIdx.x & 31) / 4, pair = 2 * (threadIdx.x % 4);
  for (int i = 0; i < 4; ++i)
    for (int deep = 0; deep < 2; ++deep)
      for (int t = 0; t < 4; ++t) {
        const float *a = ((Fragments *)(warp + 4 * group + t))->a[i / 2 + 2 * deep];
        const float *b = ((Fragments *)(warp + 4 * (pair + i % 2) + t))->b[deep];
        sums.lane[i] += a[0] * b[0] + a[1] * b[1];
      }
  return sums;
}

// LOW and HIGH decode the two elements of a word. A word of tf32 has only one.
#define NG_MMA(name, LOW, HIGH)                                                                              \
  template <class Sums>                                                                                      \
  static __attribute__((noinline)) Four<float> name(                                                         \
      unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, Sums c) {                \
    auto low = [](unsigned word) { return LOW; };                                                            \
    auto high = [](unsigned word) { return HIGH; };                                                          \
    Fragments own = {{{low(a0), high(a0)}, {low(a1), high(a1)}, {low(a2), high(a2)}, {low(a3), high(a3)}},   \
                     {{low(b0), high(b0)}, {low(b1), high(b1)}}};                                            \
    return multiply(own, {{c.lane[0], c.lane[1], c.lane[2], c.lane[3]}});                                    \
  }
NG_MMA(ng_mma_f16, ng_from_f16(word), ng_from_f16(word >> 16))
NG_MMA(ng_mma_bf16, reinterpreted<float>(word << 16), reinterpreted<float>(word & 0xFFFF0000))
NG_MMA(ng_mma_tf32, reinterpreted<float>(word & ~0x1FFFu), 0.0f)

// Call a kernel with the launch's arguments. Each is 64 bits: a length or an address.
struct Call {
  template <class... A> Call(void (*kernel)(A...), A... arguments) { kernel(arguments...); }
};
template <class... A> static inline void call(void (*kernel)(A...), Machine *machine) {
  const unsigned long long *next = (ng_machine = machine)->arguments;
  if (sizeof...(A) != machine->argument_count)
    machine->fault = "it was given the wrong number of arguments";
  else
    Call{kernel, (A)*next++...};  // Braces evaluate the arguments from left to right.
}
#define NG_EXPORT(kernel) extern "C" void emulate_##kernel(Machine *machine) { call(kernel, machine); }

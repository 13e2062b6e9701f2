// The types and functions that generated kernels use. NVRTC has no standard headers, so none is included.
// Integers are unsigned, so that they wrap, and a 16-bit float is held as its bits.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

#define NG_INLINE static __device__ __forceinline__

// Elements that are loaded or stored by one instruction.
template <class T, int N> struct __align__(sizeof(T) * N) Pack { T lane[N]; };

template <class To, class From> NG_INLINE To ng_bits(From x) {
  union { From from; To to; } both;
  both.from = x;
  return both.to;
}

template <class T> NG_INLINE T ng_floor_divide(T a, T positive) { return a / positive - (a % positive < 0); }

// Convert a float to an integer, clamping it. NaN gives 0.
// `limit` is the power of two above the type's highest value.
template <class T, class F> NG_INLINE T ng_saturate(F x, T lowest, T highest, F limit) {
  return x >= limit ? highest : x <= (F)lowest ? lowest : x == x ? (T)x : (T)0;
}

// The maximum and the minimum are NaN if either operand is.
NG_INLINE double ng_max(double a, double b) { return a > b || a != a ? a : b; }
NG_INLINE double ng_min(double a, double b) { return a < b || a != a ? a : b; }

#ifndef NG_EMULATED  // The emulator has these in C++.

NG_INLINE float ng_max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
NG_INLINE float ng_min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
NG_INLINE float ng_from_f16(u16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}
NG_INLINE u16 ng_to_f16(float x) {
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
NG_INLINE u16 ng_to_bf16(float x) {
  u16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
NG_INLINE float ng_round_tf32(float x) {
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return ng_bits<float>(y);
}
NG_INLINE u64 ng_clock() {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

#define NG_LOAD_MATRICES(name, form)                                                      \
  NG_INLINE Pack<u32, 4> name(const u16 *row) {                                           \
    Pack<u32, 4> y;                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];"  \
                 : "=r"(y.lane[0]), "=r"(y.lane[1]), "=r"(y.lane[2]), "=r"(y.lane[3])     \
                 : "r"((u32)__cvta_generic_to_shared(row))                                \
                 : "memory");                                                             \
    return y;                                                                             \
  }
NG_LOAD_MATRICES(ng_load_matrices, "")
NG_LOAD_MATRICES(ng_load_matrices_transposed, ".trans")

#define NG_MMA(name, form)                                                                             \
  NG_INLINE Pack<float, 4> name(u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1, Pack<float, 4> c) {    \
    asm volatile("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"     \
                 : "+f"(c.lane[0]), "+f"(c.lane[1]), "+f"(c.lane[2]), "+f"(c.lane[3])                  \
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                              \
    return c;                                                                                          \
  }
NG_MMA(ng_mma_f16, "m16n8k16.row.col.f32.f16.f16.f32")
NG_MMA(ng_mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
NG_MMA(ng_mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")

#endif

NG_INLINE float ng_from_bf16(u16 x) { return ng_bits<float>((u32)x << 16); }

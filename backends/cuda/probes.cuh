// The two probes that measure a GPU's roofline.

// Measure peak arithmetic, by 16 independent multiply-adds in each round.
extern "C" __global__ void spin(float *memory, long long rounds) {
  float sums[16], total = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) sums[i] = threadIdx.x + i;
#pragma unroll 8
  for (int round = 0; round < (int)rounds; round++) {
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i] = fmaf(sums[i], 0.5f, 0.5f);
  }
#pragma unroll
  for (int i = 0; i < 16; i++) total += sums[i];
  if (total < 0) *memory = total;  // This never holds, but it keeps the compiler from dropping the work.
}

struct __align__(16) Floats { float lane[4]; };

// Measure memory bandwidth. Each thread negates 16 bytes in place.
extern "C" __global__ void stream(Floats *memory, long long) {
  Floats *own = memory + blockIdx.x * 256ll + threadIdx.x, values = *own;
  for (int i = 0; i < 4; i++) values.lane[i] = -values.lane[i];
  *own = values;
}

// RUN: not ngraph-opt %s -p 'tile-blocks{precision=f8}' 2>&1 | filecheck %s --check-prefix=PRECISION
// PRECISION: error: there is no precision 'f8'; choose from f32, tf32

// A pass for one kind of processor refuses the other.
// RUN: not ngraph-opt %s -p 'tile-blocks{target=aarch64}' 2>&1 | filecheck %s --check-prefix=CPU
// CPU: error: aarch64 is not a GPU; choose from sm_80, sm_90
// RUN: not ngraph-opt %s -p 'tile{target=sm_90}' 2>&1 | filecheck %s --check-prefix=GPU
// GPU: error: sm_90 is not a CPU; choose from

builtin.module {
}

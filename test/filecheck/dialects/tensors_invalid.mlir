// The errors for invalid uses of tensor types.

// RUN: DIAGNOSTICS | filecheck %s

// CHECK: :[[# @LINE + 2]]:40:
// CHECK-SAME: expected an axis such as N:8, or an element type: f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool
func.func private @f(!axes.tensor<N:4, f8>)

// -----

// CHECK: :[[# @LINE + 1]]:38: Expected ',' and an element type
func.func private @f(!axes.tensor<N:4>)

// -----

// CHECK: :[[# @LINE + 1]]:22: axis 'N' appears twice in <N:4, N:4, f32>
func.func private @f(!axes.tensor<N:4, N:4, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: '' cannot name an axis: it is empty or starts with ?
func.func private @f(!axes.tensor<"":4, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: '?N' cannot name an axis: it is empty or starts with ?
func.func private @f(!axes.tensor<"?N":4, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: axis 'N' has the negative length -1
func.func private @f(!axes.tensor<N:-1, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: the length of axis 'N' uses 'M'; write ?M for a symbol
func.func private @f(!axes.tensor<N:M, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: a tensor has at most 32 axes, but this one has 33
func.func private @f(!axes.tensor<a0:1, a1:1, a2:1, a3:1, a4:1, a5:1, a6:1, a7:1, a8:1, a9:1, a10:1, a11:1, a12:1, a13:1, a14:1, a15:1, a16:1,
    b0:1, b1:1, b2:1, b3:1, b4:1, b5:1, b6:1, b7:1, b8:1, b9:1, b10:1, b11:1, b12:1, b13:1, b14:1, b15:1, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: <A:4294967296, B:4294967296, f32> has too many elements to address: the limit is 2**56
func.func private @f(!axes.tensor<A:4294967296, B:4294967296, f32>)

// -----

// CHECK: :[[# @LINE + 1]]:22: axis 'N' appears twice in <N:4, N:4, f32>
func.func private @f(!kernels.tensor<N:4, N:4, f32>)

// -----

// CHECK: :[[# @LINE + 2]]:38:
// CHECK-SAME: expected an element type: f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool
func.func private @f(!kernels.buffer<f8>)

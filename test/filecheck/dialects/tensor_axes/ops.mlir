// A round trip through the printer and the parser, for the ops of the axes dialect.

// RUN: ROUNDTRIP
// RUN: ngraph-opt %s --split-input-file --print-op-generic --print-debuginfo -o %t.generic
// RUN: ngraph-opt %t.generic --split-input-file | diff %t -
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic

func.func @elementwise(%x: !axes.tensor<f32>, %i: !axes.tensor<i32>, %u: !axes.tensor<u64>) {
  // CHECK: axes.add %x, %x
  %add = axes.add %x, %x : !axes.tensor<f32>
  // CHECK: axes.sub %x, %x
  %sub = axes.sub %x, %x : !axes.tensor<f32>
  // CHECK: axes.mul %x, %x
  %mul = axes.mul %x, %x : !axes.tensor<f32>
  // CHECK: axes.div %x, %x
  %div = axes.div %x, %x : !axes.tensor<f32>
  // CHECK: axes.floor_div %i, %i
  %floor_div = axes.floor_div %i, %i : !axes.tensor<i32>
  // CHECK: axes.mod %x, %x
  %mod = axes.mod %x, %x : !axes.tensor<f32>
  // CHECK: axes.pow %x, %x
  %pow = axes.pow %x, %x : !axes.tensor<f32>
  // CHECK: axes.pow %i, %i
  %whole_pow = axes.pow %i, %i : !axes.tensor<i32>
  // CHECK: axes.max %x, %x
  %max = axes.max %x, %x : !axes.tensor<f32>
  // CHECK: axes.min %x, %x
  %min = axes.min %x, %x : !axes.tensor<f32>
  // CHECK: axes.and %i, %i
  %and = axes.and %i, %i : !axes.tensor<i32>
  // CHECK: axes.or %i, %i
  %or = axes.or %i, %i : !axes.tensor<i32>
  // CHECK: axes.xor %i, %i
  %xor = axes.xor %i, %i : !axes.tensor<i32>
  // CHECK: axes.not %i
  %not = axes.not %i : !axes.tensor<i32>
  // CHECK: axes.shift_right %u, %u
  %shift_right = axes.shift_right %u, %u : !axes.tensor<u64>
  // CHECK: axes.equal %x, %x
  %equal = axes.equal %x, %x : !axes.tensor<bool>
  // CHECK: axes.not_equal %x, %x
  %not_equal = axes.not_equal %x, %x : !axes.tensor<bool>
  // CHECK: axes.less %x, %x
  %less = axes.less %x, %x : !axes.tensor<bool>
  // CHECK: axes.less_equal %x, %x
  %less_equal = axes.less_equal %x, %x : !axes.tensor<bool>
  // CHECK: axes.greater %x, %x
  %greater = axes.greater %x, %x : !axes.tensor<bool>
  // CHECK: axes.greater_equal %x, %x
  %greater_equal = axes.greater_equal %x, %x : !axes.tensor<bool>
  // CHECK: axes.neg %x
  %neg = axes.neg %x : !axes.tensor<f32>
  // CHECK: axes.abs %x
  %abs = axes.abs %x : !axes.tensor<f32>
  // CHECK: axes.sign %x
  %sign = axes.sign %x : !axes.tensor<f32>
  // CHECK: axes.relu %x
  %relu = axes.relu %x : !axes.tensor<f32>
  // CHECK: axes.floor %x
  %floor = axes.floor %x : !axes.tensor<f32>
  // CHECK: axes.ceil %x
  %ceil = axes.ceil %x : !axes.tensor<f32>
  // CHECK: axes.round %x
  %round = axes.round %x : !axes.tensor<f32>
  // CHECK: axes.sqrt %x
  %sqrt = axes.sqrt %x : !axes.tensor<f32>
  // CHECK: axes.exp %x
  %exp = axes.exp %x : !axes.tensor<f32>
  // CHECK: axes.log %x
  %log = axes.log %x : !axes.tensor<f32>
  // CHECK: axes.tanh %x
  %tanh = axes.tanh %x : !axes.tensor<f32>
  // CHECK: axes.sigmoid %x
  %sigmoid = axes.sigmoid %x : !axes.tensor<f32>
  // CHECK: axes.erf %x
  %erf = axes.erf %x : !axes.tensor<f32>
  // CHECK: axes.sin %x
  %sin = axes.sin %x : !axes.tensor<f32>
  // CHECK: axes.cos %x
  %cos = axes.cos %x : !axes.tensor<f32>
  // CHECK: axes.atan %x
  %atan = axes.atan %x : !axes.tensor<f32>
  // CHECK: axes.where %less, %x, %x
  %where = axes.where %less, %x, %x : !axes.tensor<f32>
  // CHECK: axes.stop_gradient %x
  %stop_gradient = axes.stop_gradient %x : !axes.tensor<f32>
  // CHECK: axes.cast %x
  %cast = axes.cast %x : !axes.tensor<u8>
  // CHECK: axes.cast %x : !axes.tensor<f16>
  %half = axes.cast %x : !axes.tensor<f16>
  // CHECK: axes.cast %half : !axes.tensor<bf16>
  %brain = axes.cast %half : !axes.tensor<bf16>
  func.return
}

// -----

func.func @leaves(%x: !axes.tensor<N:?, f32>) {
  // CHECK: axes.constant 0.5
  %splat = axes.constant 0.5 : !axes.tensor<N:?, f32>
  // CHECK: axes.constant [1, -2]
  %list = axes.constant [1, -2] : !axes.tensor<F:2, i32>
  // CHECK: axes.weight "fc.weight"
  %weight = axes.weight "fc.weight" : !axes.tensor<F:784, H:100, f32>
  // CHECK: axes.iota along N
  %iota = axes.iota along N : !axes.tensor<N:?, i64>
  // GENERIC: "axes.length"() <{value = #ng<length 2*?N + 1>}>
  // CHECK: axes.length 2*?N + 1
  %length = axes.length 2*?N + 1 : !axes.tensor<f32>
  func.return
}

// -----

func.func @reductions(%x: !axes.tensor<N:?, F:8, f32>, %w: !axes.tensor<F:8, H:2, f32>) {
  // GENERIC: "axes.reduce"(%x) <{kind = #ng<name sum>, over = #ng<names [N, F]>}>
  // CHECK: axes.reduce sum %x over [N, F]
  %sum = axes.reduce sum %x over [N, F] : !axes.tensor<f32>
  // CHECK: axes.reduce prod %x over [F]
  %prod = axes.reduce prod %x over [F] : !axes.tensor<N:?, f32>
  // CHECK: axes.reduce max %x over [N]
  %max = axes.reduce max %x over [N] : !axes.tensor<F:8, f32>
  // CHECK: axes.reduce min %x over []
  %min = axes.reduce min %x over [] : !axes.tensor<F:8, N:?, f32>
  // CHECK: axes.dot %x, %w over [F]
  %dot = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:2, f32>
  // CHECK: axes.softmax %x over [F]
  %softmax = axes.softmax %x over [F] : !axes.tensor<N:?, F:8, f32>
  // CHECK: axes.normalize %x over [F] epsilon 1.0e-05
  %normalized = axes.normalize %x over [F] epsilon 1.0e-05 : !axes.tensor<N:?, F:8, f32>
  // CHECK: axes.gelu %x :
  %gelu = axes.gelu %x : !axes.tensor<N:?, F:8, f32>
  // CHECK: axes.gelu %x approximate :
  %approximate = axes.gelu %x approximate : !axes.tensor<N:?, F:8, f32>
  func.return
}

// -----

func.func @windows(%x: !axes.tensor<H:8, W:?, C:3, f32>, %w: !axes.tensor<R:3, C:3, K:4, f32>) {
  // CHECK: axes.conv %x, %w over [C] sliding [R:3 along H]
  %conv = axes.conv %x, %w over [C] sliding [R:3 along H] : !axes.tensor<H:6, W:?, K:4, f32>
  // GENERIC: #axes<windows [R:3 along H stride 2 dilation 2 pad (2, 1)]>
  // CHECK: axes.conv %x, %w over [C] sliding [R:3 along H stride 2 dilation 2 pad (2, 1)]
  %strided = axes.conv %x, %w over [C] sliding [R:3 along H stride 2 dilation 2 pad (2, 1)]
      : !axes.tensor<H:4, W:?, K:4, f32>
  // CHECK: axes.pool max %x sliding [R:2 along H stride 2, S:2 along W stride 2]
  %pool = axes.pool max %x sliding [R:2 along H stride 2, S:2 along W stride 2]
      : !axes.tensor<H:4, W:?W floordiv 2, C:3, f32>
  // CHECK: axes.pool sum %x sliding [S:?W along W]
  %whole = axes.pool sum %x sliding [S:?W along W] : !axes.tensor<H:8, W:1, C:3, f32>
  func.return
}

// -----

func.func @views(%x: !axes.tensor<N:?, F:8, f32>, %i: !axes.tensor<T:5, i64>) {
  // CHECK: axes.broadcast %x
  %broadcast = axes.broadcast %x : !axes.tensor<N:?, F:8, H:2, f32>
  // CHECK: axes.reorder %x
  %reordered = axes.reorder %x : !axes.tensor<F:8, N:?, f32>
  // CHECK: axes.rename %x [N, F] to [F, N]
  %renamed = axes.rename %x [N, F] to [F, N] : !axes.tensor<F:?N, N:8, f32>
  // CHECK: axes.split %x F into [A, B]
  %split = axes.split %x F into [A, B] : !axes.tensor<N:?, A:2, B:4, f32>
  // CHECK: axes.merge %x [N, F] into G
  %merged = axes.merge %x [N, F] into G : !axes.tensor<G:8*?N, f32>
  // CHECK: axes.merge %x [] into U
  %unit = axes.merge %x [] into U : !axes.tensor<N:?, F:8, U:1, f32>
  // CHECK: axes.slice %x along F from 2
  %sliced = axes.slice %x along F from 2 : !axes.tensor<N:?, F:3, f32>
  // CHECK: axes.slice %x along N from ?N - 1 step -1
  %flipped = axes.slice %x along N from ?N - 1 step -1 : !axes.tensor<N:?, F:8, f32>
  // CHECK: axes.pad %x along F by (1, ?N) with -inf
  %padded = axes.pad %x along F by (1, ?N) with -inf : !axes.tensor<N:?, F:?N + 9, f32>
  // CHECK: axes.concat %x, %reordered along N
  %joined = axes.concat %x, %reordered along N : !axes.tensor<N:2*?N, F:8, f32>
  // CHECK: axes.gather %x at %i, %i along [N, F]
  %gathered = axes.gather %x at %i, %i along [N, F] : !axes.tensor<T:5, f32>
  // CHECK: axes.scatter_add %gathered onto %x at %i, %i along [N, F]
  %scattered = axes.scatter_add %gathered onto %x at %i, %i along [N, F] : !axes.tensor<N:?, F:8, f32>
  func.return
}

// -----

func.func @others(%x: !axes.tensor<N:?, F:8, f32>, %seed: !axes.tensor<F:8, f32>, %key: !axes.tensor<u64>) {
  // CHECK: axes.argsort %x along F : !axes.tensor<N:?, F:8, i32>
  %order = axes.argsort %x along F : !axes.tensor<N:?, F:8, i32>
  %wide = axes.cast %order : !axes.tensor<N:?, F:8, i64>
  // CHECK: axes.sort %wide along F : !axes.tensor<N:?, F:3, i64>
  %lowest = axes.sort %wide along F : !axes.tensor<N:?, F:3, i64>
  // CHECK: axes.random %key : !axes.tensor<N:?, F:8, f32>
  %noise = axes.random %key : !axes.tensor<N:?, F:8, f32>
  // CHECK: axes.grad %noise times %seed by %x
  %dx = axes.grad %noise times %seed by %x : !axes.tensor<N:?, F:8, f32>
  func.return
}

// -----

func.func @control(%go: !axes.tensor<bool>, %start: !axes.tensor<f32>, %xs: !axes.tensor<T:?, f32>) {
  // GENERIC: steps = #axes<axis [T:?]>
  // CHECK: %last, %ys = axes.scan [T:?] carrying (%start) reading (%xs) {
  %last, %ys = axes.scan [T:?] carrying (%start) reading (%xs) {
  ^bb0(%h: !axes.tensor<f32>, %x: !axes.tensor<f32>):
    // CHECK: axes.yield %x, %h
    axes.yield %x, %h
  // CHECK-NEXT: } : !axes.tensor<f32>, !axes.tensor<T:?, f32>
  } : !axes.tensor<f32>, !axes.tensor<T:?, f32>
  // CHECK: axes.scan [U:3] reverse carrying () reading () {
  %copies = axes.scan [U:3] reverse carrying () reading () {
    axes.yield %start
  } : !axes.tensor<U:3, f32>
  // CHECK: axes.while %go carrying (%start) {
  %settled = axes.while %go carrying (%start) {
  ^bb0(%value: !axes.tensor<f32>):
    // CHECK: axes.yield %go, %value
    axes.yield %go, %value
  } : !axes.tensor<f32>
  // CHECK: axes.if %go {
  // CHECK-NEXT: axes.yield %last
  // CHECK-NEXT: } else {
  // CHECK-NEXT: axes.yield %settled
  %chosen = axes.if %go {
    axes.yield %last
  } else {
    axes.yield %settled
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @measuring(%x: !axes.tensor<N:?, f32>, %count: !axes.tensor<i64>) -> !axes.tensor<N:?K, f32> {
  // CHECK: axes.measure ?K = %count
  axes.measure ?K = %count
  // CHECK: axes.require ?K - 1 at_least_zero else "nothing is left"
  axes.require ?K - 1 at_least_zero else "nothing is left"
  %head = axes.slice %x along N from 0 step 1 : !axes.tensor<N:?K, f32>
  func.return %head : !axes.tensor<N:?K, f32>
}

// -----

func.func @in_order(%x: !axes.tensor<V:4, f32>, %new: !axes.tensor<N:2, f32>, %ids: !axes.tensor<N:2, i32>) {
  // CHECK: axes.cumsum %x along V
  %sums = axes.cumsum %x along V : !axes.tensor<V:4, f32>
  // CHECK: axes.scatter last %new onto %x at %ids along [V]
  %last = axes.scatter last %new onto %x at %ids along [V] : !axes.tensor<V:4, f32>
  // CHECK: axes.scatter prod %new onto %x at %ids along [V]
  %prod = axes.scatter prod %new onto %x at %ids along [V] : !axes.tensor<V:4, f32>
  func.return
}

// -----

// CHECK: @storage(%x: !axes.tensor<V:4, f8e4m3fn>,
func.func @storage(%x: !axes.tensor<V:4, f8e4m3fn>, %ids: !axes.tensor<N:2, i32>) {
  %both = axes.concat %x, %x along V : !axes.tensor<V:8, f8e4m3fn>
  %flipped = axes.slice %both along V from 7 step -1 : !axes.tensor<V:8, f8e4m3fn>
  %rows = axes.gather %flipped at %ids along [V] : !axes.tensor<N:2, f8e4m3fn>
  // CHECK: axes.bitcast %rows : !axes.tensor<N:2, u8>
  %bits = axes.bitcast %rows : !axes.tensor<N:2, u8>
  // CHECK: axes.bitcast %bits : !axes.tensor<N:2, i4>
  %nibbles = axes.bitcast %bits : !axes.tensor<N:2, i4>
  func.return
}

// -----

func.func @attention_and_update(%s: !axes.tensor<Q:?, K:?, f32>, %v: !axes.tensor<K:?, F:8, f32>,
    %cache: !axes.tensor<K:64, F:8, f32>) {
  // CHECK: axes.attention %s, %v over K :
  %plain = axes.attention %s, %v over K : !axes.tensor<Q:?, F:8, f32>
  // CHECK: axes.attention %s, %v over K safe lenient band Q from -7 to ?K - ?Q :
  %band = axes.attention %s, %v over K safe lenient band Q from -7 to ?K - ?Q : !axes.tensor<Q:?, F:8, f32>
  // CHECK: axes.update_slice %v into %cache along [K] from [?Q] step [1]
  %update = axes.update_slice %v into %cache along [K] from [?Q] step [1] : !axes.tensor<K:64, F:8, f32>
  func.return
}

// -----

func.func @steering_gradients(%s: !axes.tensor<Q:4, K:8, f32>, %v: !axes.tensor<K:8, f32>) {
  // CHECK: axes.attention %s, %v times %s over K :
  %dropped = axes.attention %s, %v times %s over K : !axes.tensor<Q:4, f32>
  // CHECK: axes.checkpoint %dropped from %s, %v :
  %checkpoint = axes.checkpoint %dropped from %s, %v : !axes.tensor<Q:4, f32>
  // CHECK: axes.barrier %v :
  %barrier = axes.barrier %v : !axes.tensor<K:8, f32>
  // CHECK: axes.custom_gradient(%barrier) by (%v) {
  %custom = axes.custom_gradient(%barrier) by (%v) {
  ^bb0(%dy: !axes.tensor<K:8, f32>):
    axes.yield %dy
  } : !axes.tensor<K:8, f32>
  func.return
}

// The errors for invalid uses of loops and branches at the axes level.

// RUN: DIAGNOSTICS | filecheck %s

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: its body must end with axes.yield
  %0 = axes.scan [T:5] carrying () reading () {
    kernels.next
  } : !axes.tensor<T:5, f32>
  func.return
}

// -----

func.func @f(%xs: !axes.tensor<N:5, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: <N:5, f32> has no axis 'T'
  %0 = axes.scan [T:5] carrying () reading (%xs) {
  ^bb0(%x: !axes.tensor<f32>):
    axes.yield %x
  } : !axes.tensor<T:5, f32>
  func.return
}

// -----

func.func @f(%xs: !axes.tensor<T:5, F:8, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: the body's arguments must be (<F:8, f32>), not (<f32>)
  %0 = axes.scan [T:5] carrying () reading (%xs) {
  ^bb0(%x: !axes.tensor<f32>):
    axes.yield %x
  } : !axes.tensor<T:5, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>, %y: !axes.tensor<f64>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: the next carried values must be (<f32>), not (<f64>)
  %0 = axes.scan [T:5] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %y
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: the results must be (<T:5, f32>), not (<f32>)
  %0 = axes.scan [T:5] carrying () reading () {
    axes.yield %x
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<T:5, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: cannot stack <T:5, f32> along 'T', which it already has
  %0 = axes.scan [T:5] carrying () reading () {
    axes.yield %x
  } : !axes.tensor<T:5, f32>
  func.return
}

// -----

func.func @f(%xs: !axes.tensor<T:4, f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: the scan takes 5 steps, but reads <T:4, f32>
  %0 = axes.scan [T:5] carrying () reading (%xs) {
  ^bb0(%x: !axes.tensor<f32>):
    axes.yield %x
  } : !axes.tensor<T:5, f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.scan: axis 'T' would have a negative length, -1
  %0 = axes.scan [T:-1] carrying (%x) reading () {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %h
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.while: the condition must be (<bool>), not (<f32>)
  %0 = axes.while %x carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %x, %h
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.while: the body's arguments must be (<f32>), not (<f64>)
  %0 = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f64>):
    axes.yield %go, %x
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 2]]:3:
  // CHECK-SAME: axes.while: the next condition and carried values must be (<bool>, <f32>), not (<f32>)
  %0 = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %h
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.while: the results must be (<f32>), not (<f64>)
  %0 = axes.while %go carrying (%x) {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %go, %h
  } : !axes.tensor<f64>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<N:4, bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.if: the condition must be (<bool>), not (<N:4, bool>)
  %0 = axes.if %go {
    axes.yield %x
  } else {
    axes.yield %x
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.if: the body's arguments must be (), not (<f32>)
  %0 = axes.if %go {
  ^bb0(%h: !axes.tensor<f32>):
    axes.yield %h
  } else {
    axes.yield %x
  } : !axes.tensor<f32>
  func.return
}

// -----

func.func @f(%go: !axes.tensor<bool>, %x: !axes.tensor<f32>) {
  // CHECK: :[[# @LINE + 1]]:3: axes.if: what each body yields must be (<f32>), not (<bool>)
  %0 = axes.if %go {
    axes.yield %x
  } else {
    axes.yield %go
  } : !axes.tensor<f32>
  func.return
}

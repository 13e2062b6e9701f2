// Each named pipeline leaves text that parses back and prints the same.

// RUN: ngraph-opt %s -p 'axes-pipeline{target=x86-64-v3}' -o %t
// RUN: ngraph-opt %t | diff %t -
// RUN: filecheck %s --check-prefix=AXES < %t

// RUN: ngraph-opt %s -p 'layout-pipeline{target=x86-64-v3}' -o %t
// RUN: ngraph-opt %t | diff %t -
// RUN: filecheck %s --check-prefix=LAYOUT < %t

// RUN: ngraph-opt %s -p 'schedule-pipeline{target=x86-64-v3}' -o %t
// RUN: ngraph-opt %t | diff %t -
// RUN: filecheck %s --check-prefix=SCHEDULE < %t

// RUN: ngraph-opt %s -p 'cpu-pipeline{target=x86-64-v3}' -o %t
// RUN: ngraph-opt %t | diff %t -
// RUN: filecheck %s --check-prefix=LOOPS < %t

// The passes need nothing but the text: resumed from it, they give the same program.

// RUN: ngraph-opt %s -p 'schedule-pipeline{target=x86-64-v3}' \
// RUN:   | ngraph-opt -p kernels-to-loops,expand-math | diff %t -

func.func @main(%x: !axes.tensor<N:?, F:64, f32>) -> !axes.tensor<N:?, H:32, f32> {
  %w = axes.weight "w" : !axes.tensor<F:64, H:32, f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %two = axes.add %one, %one : !axes.tensor<f32>
  %0 = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:32, f32>
  %1 = axes.dot %x, %w over [F] : !axes.tensor<N:?, H:32, f32>
  %2 = axes.add %0, %1 : !axes.tensor<N:?, H:32, f32>
  %3 = axes.pow %2, %two : !axes.tensor<N:?, H:32, f32>
  %4 = axes.softmax %3 over [H] : !axes.tensor<N:?, H:32, f32>
  func.return %4 : !axes.tensor<N:?, H:32, f32>
}

// AXES: [[DOT:%\w+]] = axes.dot
// AXES-NEXT: [[SUM:%\w+]] = axes.add [[DOT]], [[DOT]]
// AXES-NEXT: axes.mul [[SUM]], [[SUM]]
// AXES-NEXT: axes.reduce max

// LAYOUT: kernels.weight "ng.prepare.0"
// LAYOUT-NEXT: kernels.kernel [row:?N, column:32] tile [6, 16]
// LAYOUT: kernels.kernel [N:?]
// LAYOUT-NOT: kernels.kernel
// LAYOUT: func.func @ng.prepare

// SCHEDULE: ng.arena = #ng<length 128*?N>
// SCHEDULE: kernels.launch @contract_add_mul_0
// SCHEDULE: tile [6, 16] block {{.*}} vector 16 parallel

// LOOPS-NOT: kernels.
// LOOPS: loops.arena
// LOOPS: loops.parallel
// LOOPS: loops.contract
// LOOPS-NOT: {{kernels\.|math\.exp}}

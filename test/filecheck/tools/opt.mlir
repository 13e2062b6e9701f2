// Input comes from a file or from standard input; output goes to standard output or to a file.
// REQUIRES: coreutils
// RUN: ngraph-opt %s | filecheck %s
// RUN: ngraph-opt < %s | filecheck %s
// RUN: ngraph-opt - -o - < %s | filecheck %s
// RUN: rm -f %t && ngraph-opt %s -o %t > %t.stdout && filecheck %s < %t && test ! -s %t.stdout

// RUN: ngraph-opt %s -p decompose,axes-to-kernels --print-between-passes \
// RUN:   | filecheck %s --check-prefix=BETWEEN
// RUN: ngraph-opt --version | filecheck %s --check-prefix=VERSION

// CHECK: builtin.module {
// CHECK-NEXT: func.func @main(
// CHECK-NEXT: axes.gelu %x
// BETWEEN: IR after decompose:
// BETWEEN: axes.erf
// BETWEEN: kernels.apply erf
// VERSION: ngraph-opt {{[0-9.]+}}, on xDSL
func.func @main(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.gelu %x : !axes.tensor<N:4, f32>
  func.return %0 : !axes.tensor<N:4, f32>
}

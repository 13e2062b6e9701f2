// Each mistake ends in one message on standard error, and a status that is not zero.

// REQUIRES: coreutils
// RUN: not ngraph-opt %s -p no-such-pass 2>&1 | filecheck %s --check-prefix=PASS
// PASS: error: {{.*}}no-such-pass
// PASS-NEXT: The passes are: differentiate, {{.*}}, cpu-pipeline

// RUN: not ngraph-opt %s -p 'tile{width=4}' 2>&1 | filecheck %s --check-prefix=OPTION
// OPTION: error: {{.*}}width

// RUN: echo 'builtin.module {}' | not ngraph-opt -p 'tile{target=z80}' 2>&1 \
// RUN:   | filecheck %s --check-prefix=TARGET
// RUN: echo 'builtin.module {}' | not ngraph-opt -t 'asm{target=z80}' 2>&1 \
// RUN:   | filecheck %s --check-prefix=TARGET
// TARGET: error: unknown target 'z80'; choose from host, x86-64-v2, x86-64-v3, x86-64-v3-vnni, x86-64-v4,

// RUN: not ngraph-opt missing.mlir 2>&1 | filecheck %s --check-prefix=INPUT
// INPUT: error: {{.*}}missing.mlir{{.*}}No such file or directory

// RUN: echo 'builtin.module {}' | not ngraph-opt -o %t.missing/out.mlir 2>&1 \
// RUN:   | filecheck %s --check-prefix=OUTPUT
// OUTPUT: error: {{.*}}out.mlir{{.*}}No such file or directory

// RUN: printf '\n  \377' | not ngraph-opt 2>&1 | filecheck %s --check-prefix=BYTES
// BYTES: error: stdin:2:3: this is not UTF-8 text

// RUN: python -c "print('builtin.module {' * 1000)" | not ngraph-opt 2>&1 | filecheck %s --check-prefix=DEEP
// DEEP: error: stdin:1:{{[0-9]+}}: ops, attributes and types nest at most 64 deep

// A failure leaves the output file as it was.
// RUN: echo before > %t && not ngraph-opt %s -o %t 2> %t.stderr && grep -x before %t
// RUN: filecheck %s < %t.stderr
// CHECK: error: {{.*}}opt_invalid.mlir:[[# @LINE + 2]]:1: axes.constant: 0.5 is not a value of type i32
// CHECK-NOT: Traceback
%0 = axes.constant 0.5 : !axes.tensor<i32>

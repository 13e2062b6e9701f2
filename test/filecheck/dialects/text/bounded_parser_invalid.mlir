// The errors for text that exceeds one of the parser's limits.

// RUN: DIAGNOSTICS | filecheck %s
// RUN: python -c "print('#a0 = 1', *(f'#a{n + 1} = [#a{n}, #a{n}]' for n in range(40)), sep='\n')" > %t
// RUN: python -c "print('// ' + '-' * 5, '#a = ' + '[' * 65, sep='\n')" >> %t
// RUN: python -c "print('// ' + '-' * 5, '#a = #ng<length ' + '(' * 9999, sep='\n')" >> %t
// RUN: ngraph-opt %t --split-input-file --verify-diagnostics | filecheck %s --check-prefix=MADE
// MADE: an alias stands for at most 1048576 characters
// MADE: ops, attributes and types nest at most 64 deep
// MADE: brackets nest too deeply here; keep within 100 levels

// CHECK: :[[# @LINE + 1]]:19: a dense attribute has at most 1048576 elements
#a = dense<1.0> : tensor<10000000000xf32>

// -----

// CHECK: :[[# @LINE + 1]]:10: an integer type has from 1 to 64 bits
#a = 1 : i99999999999

// -----

// CHECK: :[[# @LINE + 1]]:6: integer {{.*}}by zero
#a = affine_map<() -> (1 floordiv 0)>

// -----

// CHECK: a number in a length must fit in 64 bits
#a = #ng<length 4294967296 * 4294967296>

// -----

// CHECK: :[[# @LINE + 1]]:1: axes.length: its lengths need a number above the limit of 2**62
%0 = axes.length 4611686018427387905 : !axes.tensor<f32>

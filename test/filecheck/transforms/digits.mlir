// A whole network, with a symbolic batch, round-trips at each level, in the custom and the generic form.

// DEFINE: %{level} =
// DEFINE: %{roundtrip} = ngraph-opt %S/../../../examples/digits.mlir -p '%{level}{target=x86-64-v3}' -o %t \
// DEFINE:   && ngraph-opt %t --print-op-generic | ngraph-opt | diff %t -

// REDEFINE: %{level} = axes-pipeline
// RUN: %{roundtrip}
// REDEFINE: %{level} = layout-pipeline
// RUN: %{roundtrip}
// REDEFINE: %{level} = schedule-pipeline
// RUN: %{roundtrip}
// REDEFINE: %{level} = cpu-pipeline
// RUN: %{roundtrip}

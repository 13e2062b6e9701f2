// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// Two slices become one. The outer start is counted in the inner slice's steps.
// CHECK-LABEL: func.func @slices(
// CHECK-NEXT: axes.slice %x along T from 5 step 6 : !axes.tensor<T:3, f32>
// CHECK-NEXT: func.return
func.func @slices(%x: !axes.tensor<T:20, f32>) -> !axes.tensor<T:3, f32> {
  %0 = axes.slice %x along T from 1 step 2 : !axes.tensor<T:9, f32>
  %1 = axes.slice %0 along T from 2 step 3 : !axes.tensor<T:3, f32>
  func.return %1 : !axes.tensor<T:3, f32>
}

// -----

// Two flips cancel, at any length.
// CHECK-LABEL: func.func @flips(
// CHECK-NEXT: func.return %x
func.func @flips(%x: !axes.tensor<T:?, f32>) -> !axes.tensor<T:?, f32> {
  %0 = axes.slice %x along T from ?T - 1 step -1 : !axes.tensor<T:?, f32>
  %1 = axes.slice %0 along T from ?T - 1 step -1 : !axes.tensor<T:?, f32>
  func.return %1 : !axes.tensor<T:?, f32>
}

// -----

// Slices along different axes stay apart.
// CHECK-LABEL: func.func @slices_of_two_axes(
// CHECK-NEXT: axes.slice %x along N from 1
// CHECK-NEXT: axes.slice %{{\w+}} along T from 2
func.func @slices_of_two_axes(%x: !axes.tensor<N:4, T:4, f32>) -> !axes.tensor<N:2, T:2, f32> {
  %0 = axes.slice %x along N from 1 : !axes.tensor<N:2, T:4, f32>
  %1 = axes.slice %0 along T from 2 : !axes.tensor<N:2, T:2, f32>
  func.return %1 : !axes.tensor<N:2, T:2, f32>
}

// -----

// The slices stay apart, since the first checks at run time that ?T is at least 5.
// CHECK-LABEL: func.func @checked_slice(
// CHECK-NEXT: %five = axes.slice %x
// CHECK-NEXT: axes.slice %five
func.func @checked_slice(%x: !axes.tensor<T:?, f32>) -> !axes.tensor<T:2, f32> {
  %five = axes.slice %x along T from 0 : !axes.tensor<T:5, f32>
  %0 = axes.slice %five along T from 1 : !axes.tensor<T:2, f32>
  func.return %0 : !axes.tensor<T:2, f32>
}

// -----

// Two pads become one, whose amounts are the sums of theirs.
// CHECK-LABEL: func.func @pads(
// CHECK-NEXT: axes.pad %x along T by (4, 6) with 7.0
// CHECK-NEXT: func.return
func.func @pads(%x: !axes.tensor<T:4, f32>) -> !axes.tensor<T:14, f32> {
  %0 = axes.pad %x along T by (1, 2) with 7.0 : !axes.tensor<T:7, f32>
  %1 = axes.pad %0 along T by (3, 4) with 7.0 : !axes.tensor<T:14, f32>
  func.return %1 : !axes.tensor<T:14, f32>
}

// -----

// Two pads stay apart unless their fills have the same bits.
// CHECK-LABEL: func.func @two_fills(
// CHECK-NEXT: axes.pad %x along T by (1, 0) with 0.0
// CHECK-NEXT: axes.pad %{{\w+}} along T by (1, 0) with -0.0
func.func @two_fills(%x: !axes.tensor<T:4, f32>) -> !axes.tensor<T:6, f32> {
  %0 = axes.pad %x along T by (1, 0) with 0.0 : !axes.tensor<T:5, f32>
  %1 = axes.pad %0 along T by (1, 0) with -0.0 : !axes.tensor<T:6, f32>
  func.return %1 : !axes.tensor<T:6, f32>
}

// -----

// The pads stay apart, since the first checks at run time that ?T is at most 8.
// CHECK-LABEL: func.func @checked_pad(
// CHECK-NEXT: %full = axes.pad %x
// CHECK-NEXT: axes.pad %full
func.func @checked_pad(%x: !axes.tensor<T:?, f32>) -> !axes.tensor<T:10, f32> {
  %full = axes.pad %x along T by (0, 8 - ?T) with 0.0 : !axes.tensor<T:8, f32>
  %0 = axes.pad %full along T by (0, 2) with 0.0 : !axes.tensor<T:10, f32>
  func.return %0 : !axes.tensor<T:10, f32>
}

// -----

// A slice that lies in a concat's second operand reads that operand, wherever it starts.
// CHECK-LABEL: func.func @slice_of_concat(
// CHECK-NEXT: axes.slice %b along T from 1 step 2 : !axes.tensor<T:2, f32>
// CHECK-NEXT: func.return
func.func @slice_of_concat(%a: !axes.tensor<T:?, f32>, %b: !axes.tensor<T:5, f32>) -> !axes.tensor<T:2, f32> {
  %0 = axes.concat %a, %b along T : !axes.tensor<T:?T + 5, f32>
  %1 = axes.slice %0 along T from ?T + 1 step 2 : !axes.tensor<T:2, f32>
  func.return %1 : !axes.tensor<T:2, f32>
}

// -----

// A backward slice that ends on an operand's first element still lies within that operand.
// CHECK-LABEL: func.func @flip_of_one_piece(
// CHECK-NEXT: axes.slice %b along T from 4 step -1 : !axes.tensor<T:5, f32>
// CHECK-NEXT: func.return
func.func @flip_of_one_piece(%a: !axes.tensor<T:3, f32>, %b: !axes.tensor<T:5, f32>) -> !axes.tensor<T:5, f32> {
  %0 = axes.concat %a, %b along T : !axes.tensor<T:8, f32>
  %1 = axes.slice %0 along T from 7 step -1 : !axes.tensor<T:5, f32>
  func.return %1 : !axes.tensor<T:5, f32>
}

// -----

// These slices stay, since each reaches one element into another operand.
// CHECK-LABEL: func.func @across_pieces(
// CHECK-NEXT: %both = axes.concat %a, %b
// CHECK-NEXT: axes.slice %both along T from 1
// CHECK-NEXT: axes.slice %both along T from 4 step -1
func.func @across_pieces(%a: !axes.tensor<T:3, f32>, %b: !axes.tensor<T:5, f32>)
    -> (!axes.tensor<T:3, f32>, !axes.tensor<T:3, f32>) {
  %both = axes.concat %a, %b along T : !axes.tensor<T:8, f32>
  %0 = axes.slice %both along T from 1 : !axes.tensor<T:3, f32>
  %1 = axes.slice %both along T from 4 step -1 : !axes.tensor<T:3, f32>
  func.return %0, %1 : !axes.tensor<T:3, f32>, !axes.tensor<T:3, f32>
}

// -----

// The slice stays, since the operand that it lies in depends on ?T.
// CHECK-LABEL: func.func @unknown_piece(
// CHECK-NEXT: %both = axes.concat %a, %b
// CHECK-NEXT: axes.slice %both
func.func @unknown_piece(%a: !axes.tensor<T:?, f32>, %b: !axes.tensor<T:5, f32>) -> !axes.tensor<T:2, f32> {
  %both = axes.concat %a, %b along T : !axes.tensor<T:?T + 5, f32>
  %0 = axes.slice %both along T from 0 : !axes.tensor<T:2, f32>
  func.return %0 : !axes.tensor<T:2, f32>
}

// -----

// The concat stays, since it checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_concat(
// CHECK-NEXT: %both = axes.concat %a, %b
// CHECK-NEXT: axes.slice %both
func.func @checked_concat(%a: !axes.tensor<N:?, T:3, f32>, %b: !axes.tensor<N:4, T:5, f32>)
    -> !axes.tensor<N:4, T:5, f32> {
  %both = axes.concat %a, %b along T : !axes.tensor<N:4, T:8, f32>
  %0 = axes.slice %both along T from 3 : !axes.tensor<N:4, T:5, f32>
  func.return %0 : !axes.tensor<N:4, T:5, f32>
}

// -----

// A slice that takes exactly the padded tensor cancels the pad.
// CHECK-LABEL: func.func @unpadded(
// CHECK-NEXT: func.return %x
func.func @unpadded(%x: !axes.tensor<T:4, f32>) -> !axes.tensor<T:4, f32> {
  %0 = axes.pad %x along T by (2, 1) with 0.0 : !axes.tensor<T:7, f32>
  %1 = axes.slice %0 along T from 2 : !axes.tensor<T:4, f32>
  func.return %1 : !axes.tensor<T:4, f32>
}

// -----

// A slice that takes some of the padding stays.
// CHECK-LABEL: func.func @shifted(
// CHECK-NEXT: %padded = axes.pad %x
// CHECK-NEXT: axes.slice %padded
func.func @shifted(%x: !axes.tensor<T:4, f32>) -> !axes.tensor<T:4, f32> {
  %padded = axes.pad %x along T by (2, 1) with 0.0 : !axes.tensor<T:7, f32>
  %0 = axes.slice %padded along T from 1 : !axes.tensor<T:4, f32>
  func.return %0 : !axes.tensor<T:4, f32>
}

// -----

// Nested concats are flattened, and the operands keep their order.
// CHECK-LABEL: func.func @nested(
// CHECK-NEXT: axes.concat %c, %a, %b along T
// CHECK-NEXT: func.return
func.func @nested(%a: !axes.tensor<T:1, f32>, %b: !axes.tensor<T:2, f32>, %c: !axes.tensor<T:3, f32>)
    -> !axes.tensor<T:6, f32> {
  %0 = axes.concat %a, %b along T : !axes.tensor<T:3, f32>
  %1 = axes.concat %c, %0 along T : !axes.tensor<T:6, f32>
  func.return %1 : !axes.tensor<T:6, f32>
}

// -----

// The inner concat is not flattened, since another use needs it anyway.
// CHECK-LABEL: func.func @shared_concat(
// CHECK-NEXT: %inner = axes.concat %a, %b
// CHECK-NEXT: axes.concat %c, %inner along T
func.func @shared_concat(%a: !axes.tensor<T:1, f32>, %b: !axes.tensor<T:2, f32>, %c: !axes.tensor<T:3, f32>)
    -> (!axes.tensor<T:3, f32>, !axes.tensor<T:6, f32>) {
  %inner = axes.concat %a, %b along T : !axes.tensor<T:3, f32>
  %0 = axes.concat %c, %inner along T : !axes.tensor<T:6, f32>
  func.return %inner, %0 : !axes.tensor<T:3, f32>, !axes.tensor<T:6, f32>
}

// -----

// Concats along different axes, as in a block matrix, are not flattened.
// CHECK-LABEL: func.func @concats_of_two_axes(
// CHECK-NEXT: %inner = axes.concat %a, %a along N
// CHECK-NEXT: axes.concat %inner, %c along T
func.func @concats_of_two_axes(%a: !axes.tensor<N:1, T:2, f32>, %c: !axes.tensor<N:2, T:3, f32>)
    -> !axes.tensor<N:2, T:5, f32> {
  %inner = axes.concat %a, %a along N : !axes.tensor<N:2, T:2, f32>
  %0 = axes.concat %inner, %c along T : !axes.tensor<N:2, T:5, f32>
  func.return %0 : !axes.tensor<N:2, T:5, f32>
}

// -----

// An operand that is always empty is dropped, and one that only may be empty stays.
// CHECK-LABEL: func.func @empty_operand(
// CHECK-NEXT: axes.concat %a, %b along T
func.func @empty_operand(%none: !axes.tensor<T:0, f32>, %a: !axes.tensor<T:?, f32>, %b: !axes.tensor<T:2, f32>)
    -> !axes.tensor<T:?T + 2, f32> {
  %0 = axes.concat %none, %a, %b along T : !axes.tensor<T:?T + 2, f32>
  func.return %0 : !axes.tensor<T:?T + 2, f32>
}

// -----

// A concat of nothing but empty operands stays, since it needs at least one.
// CHECK-LABEL: func.func @all_empty(
// CHECK-NEXT: axes.concat %a, %b along T
func.func @all_empty(%a: !axes.tensor<T:0, f32>, %b: !axes.tensor<T:0, f32>) -> !axes.tensor<T:0, f32> {
  %0 = axes.concat %a, %b along T : !axes.tensor<T:0, f32>
  func.return %0 : !axes.tensor<T:0, f32>
}

// -----

// The empty operand stays, since the concat checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_empty_operand(
// CHECK-NEXT: axes.concat %none, %a along T
func.func @checked_empty_operand(%none: !axes.tensor<N:?, T:0, f32>, %a: !axes.tensor<N:4, T:2, f32>)
    -> !axes.tensor<N:4, T:2, f32> {
  %0 = axes.concat %none, %a along T : !axes.tensor<N:4, T:2, f32>
  func.return %0 : !axes.tensor<N:4, T:2, f32>
}

// -----

// A concat that puts slices back in order is the original tensor.
// CHECK-LABEL: func.func @rejoined(
// CHECK-NEXT: func.return %x
func.func @rejoined(%x: !axes.tensor<T:6, f32>) -> !axes.tensor<T:6, f32> {
  %0 = axes.slice %x along T from 0 : !axes.tensor<T:1, f32>
  %1 = axes.slice %x along T from 1 : !axes.tensor<T:2, f32>
  %2 = axes.slice %x along T from 3 : !axes.tensor<T:3, f32>
  %3 = axes.concat %0, %1, %2 along T : !axes.tensor<T:6, f32>
  func.return %3 : !axes.tensor<T:6, f32>
}

// -----

// Two strided slices are joined, since the second goes on where the first stopped.
// CHECK-LABEL: func.func @strided_neighbours(
// CHECK-NEXT: [[JOINED:%\w+]] = axes.slice %x along T from 1 step 2 : !axes.tensor<T:4, f32>
// CHECK-NEXT: axes.concat %y, [[JOINED]] along T
func.func @strided_neighbours(%x: !axes.tensor<T:9, f32>, %y: !axes.tensor<T:1, f32>) -> !axes.tensor<T:5, f32> {
  %0 = axes.slice %x along T from 1 step 2 : !axes.tensor<T:2, f32>
  %1 = axes.slice %x along T from 5 step 2 : !axes.tensor<T:2, f32>
  %2 = axes.concat %y, %0, %1 along T : !axes.tensor<T:5, f32>
  func.return %2 : !axes.tensor<T:5, f32>
}

// -----

// These slices are not joined: from each to the next there is a gap, another source, and another step.
// CHECK-LABEL: func.func @not_neighbours(
// CHECK: axes.concat %a, %b, %c, %d along T
func.func @not_neighbours(%x: !axes.tensor<T:9, f32>, %y: !axes.tensor<T:9, f32>) -> !axes.tensor<T:7, f32> {
  %a = axes.slice %x along T from 0 : !axes.tensor<T:1, f32>
  %b = axes.slice %x along T from 2 : !axes.tensor<T:2, f32>
  %c = axes.slice %y along T from 4 : !axes.tensor<T:2, f32>
  %d = axes.slice %y along T from 6 step 2 : !axes.tensor<T:2, f32>
  %0 = axes.concat %a, %b, %c, %d along T : !axes.tensor<T:7, f32>
  func.return %0 : !axes.tensor<T:7, f32>
}

// -----

// The halves are not joined, since they were sliced along T and are concatenated along N.
// CHECK-LABEL: func.func @joined_on_another_axis(
// CHECK: axes.concat %a, %b along N
func.func @joined_on_another_axis(%x: !axes.tensor<N:2, T:4, f32>) -> !axes.tensor<N:4, T:2, f32> {
  %a = axes.slice %x along T from 0 : !axes.tensor<N:2, T:2, f32>
  %b = axes.slice %x along T from 2 : !axes.tensor<N:2, T:2, f32>
  %0 = axes.concat %a, %b along N : !axes.tensor<N:4, T:2, f32>
  func.return %0 : !axes.tensor<N:4, T:2, f32>
}

// RUN: ngraph-opt %s --split-input-file -p canonicalize | filecheck %s

// CHECK-LABEL: func.func @identities(
// CHECK-NEXT: func.return %x
func.func @identities(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.broadcast %x : !axes.tensor<N:4, f32>
  %1 = axes.reorder %0 : !axes.tensor<N:4, f32>
  %2 = axes.pad %1 along N by (0, 0) with 0.0 : !axes.tensor<N:4, f32>
  %3 = axes.reduce sum %2 over [] : !axes.tensor<N:4, f32>
  %4 = axes.rename %3 [N] to [N] : !axes.tensor<N:4, f32>
  %5 = axes.slice %4 along N from 0 : !axes.tensor<N:4, f32>
  %6 = axes.concat %5 along N : !axes.tensor<N:4, f32>
  %7 = axes.cast %6 : !axes.tensor<N:4, f32>
  %8 = axes.mul %7, %one : !axes.tensor<N:4, f32>
  %9 = axes.mul %one, %8 : !axes.tensor<N:4, f32>
  %10 = axes.div %9, %one : !axes.tensor<N:4, f32>
  %11 = axes.pow %10, %one : !axes.tensor<N:4, f32>
  func.return %11 : !axes.tensor<N:4, f32>
}

// -----

// These ops stay, since they keep the type but change the elements. For example, -0.0 + 0.0 is 0.0.
// CHECK-LABEL: func.func @not_identities(
// CHECK: axes.add %x, %zero
// CHECK-NEXT: axes.slice
// CHECK-NEXT: axes.rename
// CHECK-NEXT: axes.div %one
func.func @not_identities(%x: !axes.tensor<N:4, M:4, f32>) -> !axes.tensor<N:4, M:4, f32> {
  %zero = axes.constant 0.0 : !axes.tensor<f32>
  %one = axes.constant 1.0 : !axes.tensor<f32>
  %0 = axes.add %x, %zero : !axes.tensor<N:4, M:4, f32>
  %1 = axes.slice %0 along N from 3 step -1 : !axes.tensor<N:4, M:4, f32>
  %2 = axes.rename %1 [N, M] to [M, N] : !axes.tensor<N:4, M:4, f32>
  %3 = axes.div %one, %2 : !axes.tensor<N:4, M:4, f32>
  func.return %3 : !axes.tensor<N:4, M:4, f32>
}

// -----

// CHECK-LABEL: func.func @dead(
// CHECK-NEXT: func.return %x
func.func @dead(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.exp %x : !axes.tensor<N:4, f32>
  %1 = axes.log %0 : !axes.tensor<N:4, f32>
  func.return %x : !axes.tensor<N:4, f32>
}

// -----

// A pool whose window has one tap and visits every element is removed.
// CHECK-LABEL: func.func @one_tap_pool(
// CHECK-NEXT: func.return %x
func.func @one_tap_pool(%x: !axes.tensor<H:8, f32>) -> !axes.tensor<H:8, f32> {
  %0 = axes.pool max %x sliding [R:1 along H] : !axes.tensor<H:8, f32>
  func.return %0 : !axes.tensor<H:8, f32>
}

// -----

// These pools stay: they keep the length, but mix neighbours or skip elements.
// CHECK-LABEL: func.func @same_length_pools(
// CHECK-NEXT: axes.pool max %x
// CHECK-NEXT: axes.pool max %y
func.func @same_length_pools(%x: !axes.tensor<H:8, f32>, %y: !axes.tensor<H:3, f32>)
    -> (!axes.tensor<H:8, f32>, !axes.tensor<H:3, f32>) {
  %0 = axes.pool max %x sliding [R:3 along H pad (1, 1)] : !axes.tensor<H:8, f32>
  %1 = axes.pool max %y sliding [R:1 along H stride 2 pad (1, 1)] : !axes.tensor<H:3, f32>
  func.return %0, %1 : !axes.tensor<H:8, f32>, !axes.tensor<H:3, f32>
}

// -----

// A slice from 0 in steps of 1 may still leave out the end.
// CHECK-LABEL: func.func @prefix(
// CHECK-NEXT: axes.slice %x along N from 0 : !axes.tensor<N:3, f32>
func.func @prefix(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:3, f32> {
  %0 = axes.slice %x along N from 0 : !axes.tensor<N:3, f32>
  func.return %0 : !axes.tensor<N:3, f32>
}

// -----

// The reorder moves nothing, but stays, since it checks at run time that ?N is ?M.
// CHECK-LABEL: func.func @checked_identity(
// CHECK-NEXT: [[CHECKED:%\w+]] = axes.reorder %x : !axes.tensor<N:?M, f32>
// CHECK-NEXT: axes.exp [[CHECKED]]
func.func @checked_identity(%x: !axes.tensor<N:?, f32>, %y: !axes.tensor<M:?, f32>) -> !axes.tensor<N:?M, f32> {
  %0 = axes.reorder %x : !axes.tensor<N:?M, f32>
  %1 = axes.exp %0 : !axes.tensor<N:?M, f32>
  func.return %1 : !axes.tensor<N:?M, f32>
}

// -----

// The reorder of an operand is skipped, since an op finds its operand's axes by name.
// CHECK-LABEL: func.func @reorder_of_operand(
// CHECK-NEXT: axes.exp %x : !axes.tensor<F:8, N:4, f32>
// CHECK-NEXT: func.return
func.func @reorder_of_operand(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<F:8, N:4, f32> {
  %0 = axes.reorder %x : !axes.tensor<F:8, N:4, f32>
  %1 = axes.exp %0 : !axes.tensor<F:8, N:4, f32>
  func.return %1 : !axes.tensor<F:8, N:4, f32>
}

// -----

// The reorder of a result stays, since the caller sees the order.
// CHECK-LABEL: func.func @reorder_of_result(
// CHECK-NEXT: [[SEEN:%\w+]] = axes.reorder %x : !axes.tensor<F:8, N:4, f32>
// CHECK-NEXT: func.return [[SEEN]]
func.func @reorder_of_result(%x: !axes.tensor<N:4, F:8, f32>) -> !axes.tensor<F:8, N:4, f32> {
  %0 = axes.reorder %x : !axes.tensor<F:8, N:4, f32>
  func.return %0 : !axes.tensor<F:8, N:4, f32>
}

// -----

// CHECK-LABEL: func.func @renames(
// CHECK-NEXT: axes.rename %x [N] to [B]
// CHECK-NEXT: func.return
func.func @renames(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<B:4, f32> {
  %0 = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
  %1 = axes.rename %0 [A] to [B] : !axes.tensor<B:4, f32>
  func.return %1 : !axes.tensor<B:4, f32>
}

// -----

// CHECK-LABEL: func.func @inverse_renames(
// CHECK-NEXT: func.return %x
func.func @inverse_renames(%x: !axes.tensor<N:4, f32>) -> !axes.tensor<N:4, f32> {
  %0 = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
  %1 = axes.rename %0 [A] to [N] : !axes.tensor<N:4, f32>
  func.return %1 : !axes.tensor<N:4, f32>
}

// -----

// Two renames become one, even where the second takes a name that the first gave up.
// CHECK-LABEL: func.func @renames_through_one_name(
// CHECK-NEXT: axes.rename %x [A, B] to [C, A] : !axes.tensor<C:2, A:3, f32>
// CHECK-NEXT: func.return
func.func @renames_through_one_name(%x: !axes.tensor<A:2, B:3, f32>) -> !axes.tensor<C:2, A:3, f32> {
  %0 = axes.rename %x [A] to [C] : !axes.tensor<C:2, B:3, f32>
  %1 = axes.rename %0 [B] to [A] : !axes.tensor<C:2, A:3, f32>
  func.return %1 : !axes.tensor<C:2, A:3, f32>
}

// -----

// The renames stay apart, since the first checks at run time that ?N is 4.
// CHECK-LABEL: func.func @checked_rename(
// CHECK-NEXT: [[CHECKED:%\w+]] = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
// CHECK-NEXT: axes.rename [[CHECKED]] [A] to [B]
func.func @checked_rename(%x: !axes.tensor<N:?, f32>) -> !axes.tensor<B:4, f32> {
  %0 = axes.rename %x [N] to [A] : !axes.tensor<A:4, f32>
  %1 = axes.rename %0 [A] to [B] : !axes.tensor<B:4, f32>
  func.return %1 : !axes.tensor<B:4, f32>
}

// -----

// A merge that undoes a split becomes a rename.
// CHECK-LABEL: func.func @merge_of_split(
// CHECK-NEXT: axes.rename %x [F] to [G]
// CHECK-NEXT: func.return
func.func @merge_of_split(%x: !axes.tensor<F:6, f32>) -> !axes.tensor<G:6, f32> {
  %0 = axes.split %x F into [H, D] : !axes.tensor<H:2, D:3, f32>
  %1 = axes.merge %0 [H, D] into G : !axes.tensor<G:6, f32>
  func.return %1 : !axes.tensor<G:6, f32>
}

// -----

// A split that undoes a merge becomes a rename. The parts are matched by position, even with dynamic lengths.
// CHECK-LABEL: func.func @split_of_merge(
// CHECK-NEXT: axes.rename %x [N, T] to [T, N] : !axes.tensor<T:?N, N:3, f32>
// CHECK-NEXT: func.return
func.func @split_of_merge(%x: !axes.tensor<N:?, T:3, f32>) -> !axes.tensor<T:?N, N:3, f32> {
  %0 = axes.merge %x [N, T] into R : !axes.tensor<R:3*?N, f32>
  %1 = axes.split %0 R into [T, N] : !axes.tensor<T:?N, N:3, f32>
  func.return %1 : !axes.tensor<T:?N, N:3, f32>
}

// -----

// A merge of the parts in another order stays, since it moves elements.
// CHECK-LABEL: func.func @shuffle(
// CHECK-NEXT: axes.split %x
// CHECK-NEXT: axes.merge %{{\w+}} [D, H] into F
func.func @shuffle(%x: !axes.tensor<F:4, f32>) -> !axes.tensor<F:4, f32> {
  %0 = axes.split %x F into [H, D] : !axes.tensor<H:2, D:2, f32>
  %1 = axes.merge %0 [D, H] into F : !axes.tensor<F:4, f32>
  func.return %1 : !axes.tensor<F:4, f32>
}

// -----

// A split into other lengths stays, since it moves elements.
// CHECK-LABEL: func.func @reshape(
// CHECK-NEXT: axes.merge %x
// CHECK-NEXT: axes.split
func.func @reshape(%x: !axes.tensor<H:2, D:3, f32>) -> !axes.tensor<H:3, D:2, f32> {
  %0 = axes.merge %x [H, D] into F : !axes.tensor<F:6, f32>
  %1 = axes.split %0 F into [H, D] : !axes.tensor<H:3, D:2, f32>
  func.return %1 : !axes.tensor<H:3, D:2, f32>
}

// -----

// The split stays: its lengths agree with the merge's, but it splits another axis.
// CHECK-LABEL: func.func @split_of_another_axis(
// CHECK-NEXT: axes.merge %x
// CHECK-NEXT: axes.split %{{\w+}} G into [A, B]
func.func @split_of_another_axis(%x: !axes.tensor<H:2, D:3, G:6, f32>) -> !axes.tensor<F:6, A:2, B:3, f32> {
  %0 = axes.merge %x [H, D] into F : !axes.tensor<F:6, G:6, f32>
  %1 = axes.split %0 G into [A, B] : !axes.tensor<F:6, A:2, B:3, f32>
  func.return %1 : !axes.tensor<F:6, A:2, B:3, f32>
}

// -----

// The split stays, since it checks at run time that ?F is 6.
// CHECK-LABEL: func.func @checked_split(
// CHECK-NEXT: axes.split %x
// CHECK-NEXT: axes.merge
func.func @checked_split(%x: !axes.tensor<F:?, f32>) -> !axes.tensor<F:6, f32> {
  %0 = axes.split %x F into [H, D] : !axes.tensor<H:2, D:3, f32>
  %1 = axes.merge %0 [H, D] into F : !axes.tensor<F:6, f32>
  func.return %1 : !axes.tensor<F:6, f32>
}

// -----

// The order of a scatter's updates says which is the last, so their reorder stays.
// CHECK-LABEL: @order_of_updates
// CHECK-NEXT: %turned = axes.reorder %new
// CHECK-NEXT: axes.scatter last %turned
func.func @order_of_updates(%x: !axes.tensor<V:4, f32>, %new: !axes.tensor<A:2, B:3, f32>, %ids: !axes.tensor<A:2, B:3, i32>)
    -> !axes.tensor<V:4, f32> {
  %turned = axes.reorder %new : !axes.tensor<B:3, A:2, f32>
  %y = axes.scatter last %turned onto %x at %ids along [V] : !axes.tensor<V:4, f32>
  func.return %y : !axes.tensor<V:4, f32>
}

; WebAssembly's replacements for the thread pool and for the C library's memory functions.

; Run every task in order, on the one thread.
define void @ngraph_parallel(ptr %context, ptr %body, ptr %captures, i64 %count) nounwind {
entry:
  %scratch.at = getelementptr %Context, ptr %context, i64 0, i32 5
  %scratch = load ptr, ptr %scratch.at
  br label %next
next:
  %task = phi i64 [0, %entry], [%following, %run]
  %left = icmp slt i64 %task, %count
  br i1 %left, label %run, label %done
run:
  call void %body(ptr %captures, ptr %scratch, i64 %task)
  %following = add i64 %task, 1
  br label %next
done:
  ret void
}

define void @ngraph_stop(ptr %pool) nounwind {
  ret void
}

; WebAssembly's memory never shrinks, so freed blocks are kept for reuse. A block is 2**order pages of 64 KB, and
; each order has a free list. A block's first 64 bytes hold its order and its link in that list.
@unused = internal global [16 x ptr] zeroinitializer

; Return %bytes of memory that is aligned to 64 bytes, or null if there is none.
define ptr @ngraph_allocate(i64 %bytes) nounwind {
entry:
  %fits = icmp ult i64 %bytes, 2147483584
  br i1 %fits, label %look, label %none
look:
  %narrow = trunc i64 %bytes to i32
  %last = add i32 %narrow, 63
  %last.page = lshr i32 %last, 16
  %zeros = call i32 @llvm.ctlz.i32(i32 %last.page, i1 false)
  %order = sub i32 32, %zeros
  %list = getelementptr ptr, ptr @unused, i32 %order
  %old = load ptr, ptr %list
  %empty = icmp eq ptr %old, null
  br i1 %empty, label %grow, label %reuse
reuse:
  %link = getelementptr i8, ptr %old, i32 8
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %list
  br label %give
grow:
  %pages = shl i32 1, %order
  %page = call i32 @llvm.wasm.memory.grow.i32(i32 0, i32 %pages)
  %address = shl i32 %page, 16
  %new = inttoptr i32 %address to ptr
  %refused = icmp eq i32 %page, -1
  br i1 %refused, label %none, label %give
give:
  %block = phi ptr [%old, %reuse], [%new, %grow]
  store i32 %order, ptr %block
  %memory = getelementptr i8, ptr %block, i32 64
  ret ptr %memory
none:
  ret ptr null
}

define void @free(ptr %memory) nounwind {
entry:
  %absent = icmp eq ptr %memory, null
  br i1 %absent, label %done, label %keep
keep:
  %block = getelementptr i8, ptr %memory, i32 -64
  %order = load i32, ptr %block
  %list = getelementptr ptr, ptr @unused, i32 %order
  %rest = load ptr, ptr %list
  %link = getelementptr i8, ptr %block, i32 8
  store ptr %rest, ptr %link
  store ptr %block, ptr %list
  br label %done
done:
  ret void
}

define i32 @posix_memalign(ptr %result, i64 %alignment, i64 %bytes) nounwind {
  %memory = call ptr @ngraph_allocate(i64 %bytes)
  store ptr %memory, ptr %result
  %none = icmp eq ptr %memory, null
  %error = zext i1 %none to i32
  ret i32 %error
}

define i32 @madvise(ptr %memory, i64 %bytes, i32 %advice) nounwind {
  ret i32 0
}

; Nothing can be mapped, so a context's own memory holds the whole weights file.
define ptr @ngraph_weights(ptr %library) nounwind {
  %weights = call ptr @ngraph_variables(ptr %library)
  ret ptr %weights
}

define i1 @ngraph_has_weights(ptr %library) nounwind {
  %weights = call ptr @ngraph_weights(ptr %library)
  %is.right = call i1 @has_checksum(ptr %weights)
  ret i1 %is.right
}

define internal void @release_weights(ptr %library) nounwind {
  ret void
}

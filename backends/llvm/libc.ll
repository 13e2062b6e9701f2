; The C library's memory functions that the arenas and the pool use. wasm.ll defines its own.

declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)

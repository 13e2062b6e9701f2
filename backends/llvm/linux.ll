; The `create` function of a model that is exported for Linux, and the mapping of its weights that contexts share.

declare i32 @open(ptr, i32, ...)
declare i64 @read(i32, ptr, i64)
declare i32 @close(i32)
declare i32 @fstat(i32, ptr)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare ptr @malloc(i64)

; The stamp is the file's modification time when its checksum was last found right.
;                 start users stamp file
%Mapping = type { ptr, i64, i64, i32 }

; The mapping that the next context may share, and the lock on that and on the count of any mapping's users.
@latest = internal global ptr null
@is_locked = internal global i32 0

define internal void @lock() nounwind {
entry:
  br label %try
try:
  %was = atomicrmw xchg ptr @is_locked, i32 1 acquire
  %taken = icmp ne i32 %was, 0
  br i1 %taken, label %wait, label %done
wait:
  call i32 @sched_yield()
  br label %try
done:
  ret void
}

define internal void @unlock() nounwind {
  store atomic i32 0, ptr @is_locked release, align 4
  ret void
}

define internal ptr @mapping_field(ptr %library) nounwind {
  %at = getelementptr %Library, ptr %library, i64 0, i32 5
  ret ptr %at
}

define ptr @ngraph_weights(ptr %library) nounwind {
  %at = call ptr @mapping_field(ptr %library)
  %mapping = load ptr, ptr %at
  %start = load ptr, ptr %mapping
  ret ptr %start
}

; Tell whether a mapping holds the right weights. Another program may have overwritten its file, or cut it short.
define internal i1 @is_intact(ptr %mapping) nounwind {
entry:
  ; On x86-64 and on aarch64, `struct stat` has the size in word 6, and the modification time in words 11 and 12.
  %status = alloca [32 x i64]
  %file.at = getelementptr %Mapping, ptr %mapping, i64 0, i32 3
  %file = load i32, ptr %file.at
  %size.at = getelementptr i64, ptr %status, i64 6
  store i64 0, ptr %size.at
  call i32 @fstat(i32 %file, ptr %status)
  %size = load i64, ptr %size.at
  %is.whole = icmp eq i64 %size, $WEIGHT_BYTES
  br i1 %is.whole, label %date, label %damaged
date:
  %seconds.at = getelementptr i64, ptr %status, i64 11
  %seconds = load i64, ptr %seconds.at
  %part.at = getelementptr i64, ptr %status, i64 12
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %time = add i64 %whole, %part
  %stamp.at = getelementptr %Mapping, ptr %mapping, i64 0, i32 2
  %stamp = load atomic i64, ptr %stamp.at monotonic, align 8
  %is.unchanged = icmp eq i64 %time, %stamp
  br i1 %is.unchanged, label %intact, label %check
check:
  %start = load ptr, ptr %mapping
  %is.right = call i1 @has_checksum(ptr %start)
  br i1 %is.right, label %renew, label %damaged
renew:
  store atomic i64 %time, ptr %stamp.at monotonic, align 8
  br label %intact
intact:
  ret i1 true
damaged:
  ret i1 false
}

define i1 @ngraph_has_weights(ptr %library) nounwind {
  %at = call ptr @mapping_field(ptr %library)
  %mapping = load ptr, ptr %at
  %is.intact = call i1 @is_intact(ptr %mapping)
  ret i1 %is.intact
}

; Take a context's mapping from it, and unmap that if no other context uses it.
define internal void @release_weights(ptr %library) nounwind {
entry:
  %at = call ptr @mapping_field(ptr %library)
  %mapping = load ptr, ptr %at
  store ptr null, ptr %at
  %absent = icmp eq ptr %mapping, null
  br i1 %absent, label %done, label %leave
leave:
  call void @lock()
  %users.at = getelementptr %Mapping, ptr %mapping, i64 0, i32 1
  %users = atomicrmw sub ptr %users.at, i64 1 monotonic
  %is.last = icmp eq i64 %users, 1
  %latest = load ptr, ptr @latest
  %is.latest = icmp eq ptr %latest, %mapping
  %forgets = and i1 %is.last, %is.latest
  %kept = select i1 %forgets, ptr null, ptr %latest
  store ptr %kept, ptr @latest
  call void @unlock()
  br i1 %is.last, label %unmap, label %done
unmap:
  %start = load ptr, ptr %mapping
  call i32 @munmap(ptr %start, i64 $WEIGHT_BYTES)
  %file.at = getelementptr %Mapping, ptr %mapping, i64 0, i32 3
  %file = load i32, ptr %file.at
  call i32 @close(i32 %file)
  call void @free(ptr %mapping)
  br label %done
done:
  ret void
}

; Give a context a new mapping of a file, and return an error code.
define internal i32 @map_weights(ptr %library, ptr %path) nounwind {
entry:
  %byte = alloca i8
  ; The flag is O_CLOEXEC. The read fails for a folder, and for a file that could not be opened.
  %file = call i32 (ptr, i32, ...) @open(ptr %path, i32 524288)
  %count = call i64 @read(i32 %file, ptr %byte, i64 1)
  %is.unreadable = icmp slt i64 %count, 0
  br i1 %is.unreadable, label %close, label %allocate
allocate:
  %mapping = call ptr @malloc(i64 32)
  %no.memory = icmp eq ptr %mapping, null
  br i1 %no.memory, label %close, label %map
close:
  %code = phi i32 [$CANNOT_READ, %entry], [$NO_MEMORY, %allocate]
  call i32 @close(i32 %file)
  ret i32 %code
map:
  ; The flags are PROT_READ and MAP_SHARED. No file has the first stamp, so the checksum is computed.
  %start = call ptr @mmap(ptr null, i64 $WEIGHT_BYTES, i32 1, i32 1, i32 %file, i64 0)
  %started = insertvalue %Mapping { ptr null, i64 1, i64 -9223372036854775808, i32 0 }, ptr %start, 0
  %record = insertvalue %Mapping %started, i32 %file, 3
  store %Mapping %record, ptr %mapping
  %at = call ptr @mapping_field(ptr %library)
  store ptr %mapping, ptr %at
  %failed = icmp eq ptr %start, inttoptr (i64 -1 to ptr)
  br i1 %failed, label %unmapped, label %check
unmapped:
  ret i32 $CANNOT_READ
check:
  %is.intact = call i1 @is_intact(ptr %mapping)
  %verdict = select i1 %is.intact, i32 0, i32 $WRONG_WEIGHTS
  ret i32 %verdict
}

; Return the device and the inode of a mapping's file, which are the first two words of `struct stat`.
define internal i128 @file_identity(ptr %mapping) nounwind {
  %status = alloca [32 x i64], align 16
  %file.at = getelementptr %Mapping, ptr %mapping, i64 0, i32 3
  %file = load i32, ptr %file.at
  call i32 @fstat(i32 %file, ptr %status)
  %identity = load i128, ptr %status
  ret i128 %identity
}

; Exchange a context's new mapping for the latest, if that is of the same file, or else make it the latest.
define internal void @share_weights(ptr %library) nounwind {
entry:
  %at = call ptr @mapping_field(ptr %library)
  %own = load ptr, ptr %at
  call void @lock()
  %latest = load ptr, ptr @latest
  %absent = icmp eq ptr %latest, null
  br i1 %absent, label %offer, label %check
check:
  %ours = call i128 @file_identity(ptr %own)
  %theirs = call i128 @file_identity(ptr %latest)
  %is.same = icmp eq i128 %ours, %theirs
  br i1 %is.same, label %join, label %offer
offer:
  store ptr %own, ptr @latest
  call void @unlock()
  ret void
join:
  %users.at = getelementptr %Mapping, ptr %latest, i64 0, i32 1
  atomicrmw add ptr %users.at, i64 1 monotonic
  call void @unlock()
  call void @release_weights(ptr %library)
  store ptr %latest, ptr %at
  ret void
}

; Make a context for the weights at %path, and return an error code. %asked is the number of threads, or 0 for
; all cores. This is compiled for the baseline CPU, so that it can refuse one that is too old.
define i32 @${NAME}_create(ptr %result, ptr %path, i32 %asked) nounwind $BASELINE {
entry:
  %no.result = icmp eq ptr %result, null
  br i1 %no.result, label %mistaken, label %clear
clear:
  store ptr null, ptr %result
  %no.path = icmp eq ptr %path, null
  br i1 %no.path, label %mistaken, label %ask
mistaken:
  ret i32 $BAD_ARGUMENT
ask:
  %suits = call i1 @suits_cpu()
  br i1 %suits, label %make, label %refuse
refuse:
  ret i32 $WRONG_CPU
make:
  %cores = call i64 @usable_cores()
  %given = icmp sgt i32 %asked, 0
  %wide = sext i32 %asked to i64
  %wanted = select i1 %given, i64 %wide, i64 %cores
  %threads = call i64 @llvm.smin.i64(i64 %wanted, i64 $MAX_THREADS)
  %library = call ptr @ngraph_make(i64 %threads)
  %no.memory = icmp eq ptr %library, null
  br i1 %no.memory, label %undo, label %map
map:
  %verdict = call i32 @map_weights(ptr %library, ptr %path)
  %is.good = icmp eq i32 %verdict, 0
  br i1 %is.good, label %give, label %undo
give:
  call void @share_weights(ptr %library)
  %variables = call ptr @ngraph_variables(ptr %library)
  %weights = call ptr @ngraph_weights(ptr %library)
  call void @llvm.memcpy.p0.p0.i64(ptr %variables, ptr %weights, i64 $OWN_BYTES, i1 false)
  store ptr %library, ptr %result
  ret i32 0
undo:
  %code = phi i32 [$NO_MEMORY, %make], [%verdict, %map]
  call void @${NAME}_destroy(ptr %library)
  ret i32 %code
}

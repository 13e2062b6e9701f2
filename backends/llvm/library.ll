; The context of an exported model, which holds all its state but the weights that it may share.
; The model's own arenas come first, and the last three hold the variables, the scratch memory and the pool.

; The fields after the context are the count of calls, the arenas, the "notes", which are the data-dependent
; dimensions of the latest call, a flag that is set while a call runs, and any mapping of the weights.
%Library = type { %Context, i64, [$ARENAS x %Arena], [$NOTES x i64], i32, ptr }

; Reserve one of the last three arenas, counting from the end.
define internal ptr @own_arena(ptr %library, i64 %from_end, i64 %bytes) nounwind {
  %number = sub i64 $ARENAS, %from_end
  %arena = call ptr @ngraph_reserve(ptr %library, i64 %number, i64 %bytes)
  ret ptr %arena
}

; Return the context's own copy of the start of the weights file, which has the variables, or null if there is no
; memory for it.
define ptr @ngraph_variables(ptr %library) nounwind {
  %variables = call ptr @own_arena(ptr %library, i64 3, i64 $OWN_BYTES)
  ret ptr %variables
}

; The next four functions find parts of the context for the wrappers that runtime/export generates.
define ptr @ngraph_arena(ptr %library, i64 %number) nounwind {
  %at = getelementptr %Library, ptr %library, i64 0, i32 2, i64 %number
  %arena = load ptr, ptr %at
  ret ptr %arena
}

define ptr @ngraph_calls(ptr %library) nounwind {
  %at = getelementptr %Library, ptr %library, i64 0, i32 1
  ret ptr %at
}

define ptr @ngraph_notes(ptr %library) nounwind {
  %at = getelementptr %Library, ptr %library, i64 0, i32 3
  ret ptr %at
}

define ptr @ngraph_busy(ptr %library) nounwind {
  %at = getelementptr %Library, ptr %library, i64 0, i32 4
  ret ptr %at
}

; An exported model leaves signals to the program that links it, so a poll does nothing.
define void @ngraph_poll(ptr %context) nounwind {
  ret void
}

; Return a new context with room for the variables, or null if there is no memory.
define ptr @ngraph_make(i64 %threads) nounwind {
entry:
  %at = alloca ptr
  %end = getelementptr %Library, ptr null, i64 1
  %size = ptrtoint ptr %end to i64
  %error = call i32 @posix_memalign(ptr %at, i64 64, i64 %size)
  %got = icmp eq i32 %error, 0
  br i1 %got, label %fill, label %none
fill:
  %library = load ptr, ptr %at
  call void @llvm.memset.p0.i64(ptr %library, i8 0, i64 %size, i1 false)
  %calls = call ptr @ngraph_calls(ptr %library)
  store i64 $FIRST_CALL, ptr %calls
  store ptr @ngraph_parallel, ptr %library
  %reserve.at = getelementptr %Context, ptr %library, i64 0, i32 1
  store ptr @ngraph_reserve, ptr %reserve.at
  %poll.at = getelementptr %Context, ptr %library, i64 0, i32 7
  store ptr @ngraph_poll, ptr %poll.at
  %limit.at = getelementptr %Context, ptr %library, i64 0, i32 8
  store i64 -1, ptr %limit.at
  %threads.at = getelementptr %Context, ptr %library, i64 0, i32 3
  store i64 %threads, ptr %threads.at
  %arenas = getelementptr %Library, ptr %library, i64 0, i32 2
  %arenas.at = getelementptr %Context, ptr %library, i64 0, i32 4
  store ptr %arenas, ptr %arenas.at
  %variables = call ptr @ngraph_variables(ptr %library)
  %scratch = call ptr @own_arena(ptr %library, i64 2, i64 $SCRATCH_BYTES)
  %scratch.at = getelementptr %Context, ptr %library, i64 0, i32 5
  store ptr %scratch, ptr %scratch.at
  %pool = call ptr @own_arena(ptr %library, i64 1, i64 $POOL_BYTES)
  %no.variables = icmp eq ptr %variables, null
  %no.scratch = icmp eq ptr %scratch, null
  %no.pool = icmp eq ptr %pool, null
  %either = or i1 %no.variables, %no.scratch
  %lacks = or i1 %either, %no.pool
  br i1 %lacks, label %undo, label %done
done:
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 $POOL_BYTES, i1 false)
  %pool.at = getelementptr %Context, ptr %library, i64 0, i32 2
  store ptr %pool, ptr %pool.at
  ret ptr %library
undo:
  call void @${NAME}_destroy(ptr %library)
  br label %none
none:
  ret ptr null
}

; Tell whether the weights are those that the code was exported with. runtime/export/weights.py computes the
; same checksum.
define internal i1 @has_checksum(ptr %weights) nounwind {
entry:
  br label %add
add:
  %offset = phi i64 [0, %entry], [%next, %add]
  %sum = phi i64 [0, %entry], [%total, %add]
  %at = getelementptr i8, ptr %weights, i64 %offset
  %word = load i64, ptr %at
  %place = mul i64 %offset, $MIXER
  %placed = add i64 %word, %place
  %high = lshr i64 %placed, 32
  %folded = xor i64 %placed, %high
  %mixed = mul i64 %folded, $MIXER
  %top = lshr i64 %mixed, 29
  %term = xor i64 %mixed, %top
  %total = add i64 %sum, %term
  %next = add i64 %offset, 8
  %more = icmp ult i64 %next, $WEIGHT_BYTES
  br i1 %more, label %add, label %done
done:
  %same = icmp eq i64 %total, $CHECKSUM
  ret i1 %same
}

; Stop the pool's workers, and free the arenas and the context. A null context is allowed.
define void @${NAME}_destroy(ptr %library) nounwind $BASELINE {
entry:
  %absent = icmp eq ptr %library, null
  br i1 %absent, label %done, label %look
look:
  %pool.at = getelementptr %Context, ptr %library, i64 0, i32 2
  %pool = load ptr, ptr %pool.at
  %no.pool = icmp eq ptr %pool, null
  br i1 %no.pool, label %release, label %stop
stop:
  call void @ngraph_stop(ptr %pool)
  br label %release
release:
  %number = phi i64 [0, %look], [0, %stop], [%next, %release]
  %arena.at = getelementptr %Library, ptr %library, i64 0, i32 2, i64 %number
  call void @ngraph_release(ptr %arena.at)
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, $ARENAS
  br i1 %more, label %release, label %free
free:
  call void @release_weights(ptr %library)
  call void @free(ptr %library)
  br label %done
done:
  ret void
}

; Return the message for an error code. The table has one for each code from the lowest, and a last for any other.
define ptr @${NAME}_error(i32 %code) nounwind $BASELINE {
  %shifted = sub i32 %code, $LOWEST_CODE
  %position = call i32 @llvm.umin.i32(i32 %shifted, i32 $CODES)
  %at = getelementptr ptr, ptr @ngraph_messages, i32 %position
  %text = load ptr, ptr %at
  ret ptr %text
}

@ngraph_messages = external constant ptr

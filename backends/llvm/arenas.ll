; The context through which generated code calls the runtime, and its arenas. context.py has the same
; types, and says what each field is for. Each field takes 8 bytes, whatever the size of a pointer.

;                parallel reserve pool threads arenas scratch status poll limit due ask transfer print raised
%Context = type { i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, [3 x i64] }

;              start bytes
%Arena = type { i64, i64 }

; Free an arena's memory, and leave the arena empty.
define void @ngraph_release(ptr %arena.at) nounwind {
  %arena = load ptr, ptr %arena.at
  call void @free(ptr %arena)
  store ptr null, ptr %arena.at
  %size.at = getelementptr %Arena, ptr %arena.at, i64 0, i32 1
  store i64 0, ptr %size.at
  ret void
}

; Return the start of arena %number, after reallocating it if it is not larger than %bytes. Return null if there
; is no memory, or if this arena and those before it would together pass the context's limit.
define ptr @ngraph_reserve(ptr %context, i64 %number, i64 %bytes) nounwind {
entry:
  %arenas.at = getelementptr %Context, ptr %context, i64 0, i32 4
  %arenas = load ptr, ptr %arenas.at
  %arena.at = getelementptr %Arena, ptr %arenas, i64 %number
  %size.at = getelementptr %Arena, ptr %arena.at, i64 0, i32 1
  %size = load i64, ptr %size.at
  %enough = icmp ult i64 %bytes, %size
  br i1 %enough, label %done, label %add
add:
  %index = phi i64 [0, %entry], [%next, %add]
  %sum = phi i64 [%bytes, %entry], [%more, %add]
  %held.at = getelementptr %Arena, ptr %arenas, i64 %index, i32 1
  %held = load i64, ptr %held.at
  %more = add i64 %sum, %held
  %next = add i64 %index, 1
  %is.before = icmp ult i64 %index, %number
  br i1 %is.before, label %add, label %weigh
weigh:
  call void @ngraph_release(ptr %arena.at)
  %limit.at = getelementptr %Context, ptr %context, i64 0, i32 8
  %limit = load i64, ptr %limit.at
  %allowed = icmp ule i64 %sum, %limit
  br i1 %allowed, label %grow, label %done
grow:
  ; An arena of 1 MB or more takes whole huge pages of 2 MB, and a smaller one whole cache lines.
  %large = icmp uge i64 %bytes, 1048576
  %unit = select i1 %large, i64 2097152, i64 64
  %spare = sub i64 %unit, 1
  %last = or i64 %bytes, %spare
  %rounded = add i64 %last, 1
  %error = call i32 @posix_memalign(ptr %arena.at, i64 %unit, i64 %rounded)
  %got = icmp eq i32 %error, 0
  br i1 %got, label %keep, label %done
keep:
  store i64 %rounded, ptr %size.at
  br i1 %large, label %advise, label %done
advise:
  ; Advice 14 is MADV_HUGEPAGE, which saves TLB misses. A system that lacks it fails the call harmlessly.
  %fresh = load ptr, ptr %arena.at
  call i32 @madvise(ptr %fresh, i64 %rounded, i32 14)
  br label %done
done:
  %arena = load ptr, ptr %arena.at
  ret ptr %arena
}

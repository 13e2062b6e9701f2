; The functions of libc.ll, as far as the runtime uses them, in terms of Windows' own.

declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare i64 @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(i64, i32)
declare i32 @GetCurrentThreadId()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @SwitchToThread()
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)

define internal i32 @posix_memalign(ptr %result, i64 %alignment, i64 %bytes) nounwind {
  %memory = call ptr @_aligned_malloc(i64 %bytes, i64 %alignment)
  store ptr %memory, ptr %result
  %none = icmp eq ptr %memory, null
  %error = zext i1 %none to i32
  ret i32 %error
}

define internal void @free(ptr %memory) nounwind {
  call void @_aligned_free(ptr %memory)
  ret void
}

; Windows gives huge pages only to privileged users.
define internal i32 @madvise(ptr %memory, i64 %bytes, i32 %advice) nounwind {
  ret i32 0
}

define internal i32 @pthread_create(ptr %thread, ptr %attributes, ptr %main, ptr %argument) nounwind {
  %handle = call i64 @CreateThread(ptr null, i64 0, ptr %main, ptr %argument, i32 0, ptr null)
  store i64 %handle, ptr %thread
  %none = icmp eq i64 %handle, 0
  %error = zext i1 %none to i32
  ret i32 %error
}

define internal i32 @pthread_join(i64 %thread, ptr %result) nounwind {
  %outcome = call i32 @WaitForSingleObject(i64 %thread, i32 -1)
  ret i32 %outcome
}

define internal i64 @pthread_self() nounwind {
  %narrow = call i32 @GetCurrentThreadId()
  %id = zext i32 %narrow to i64
  ret i64 %id
}

; A slim lock and a condition variable are each one word, which starts as zero.
define internal i32 @pthread_mutex_init(ptr %mutex, ptr %attributes) nounwind {
  store i64 0, ptr %mutex
  ret i32 0
}

define internal i32 @pthread_cond_init(ptr %condition, ptr %attributes) nounwind {
  store i64 0, ptr %condition
  ret i32 0
}

define internal i32 @pthread_mutex_lock(ptr %mutex) nounwind {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define internal i32 @pthread_mutex_unlock(ptr %mutex) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define internal i32 @pthread_cond_wait(ptr %condition, ptr %mutex) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret i32 0
}

define internal i32 @pthread_cond_signal(ptr %condition) nounwind {
  call void @WakeConditionVariable(ptr %condition)
  ret i32 0
}

define internal i32 @sched_yield() nounwind {
  %switched = call i32 @SwitchToThread()
  ret i32 %switched
}

define internal i32 @clock_gettime(i32 %clock, ptr %time) nounwind {
  %part.at = getelementptr i64, ptr %time, i64 1
  call i32 @QueryPerformanceCounter(ptr %time)
  call i32 @QueryPerformanceFrequency(ptr %part.at)
  %ticks = load i64, ptr %time
  %rate = load i64, ptr %part.at
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %nanoseconds = udiv i64 %scaled, %rate
  store i64 %seconds, ptr %time
  store i64 %nanoseconds, ptr %part.at
  ret i32 0
}

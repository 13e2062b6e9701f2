; A work-stealing thread pool, which needs only the functions of libc.ll. POOL_BYTES in context.py is its size.
;
; The caller of @ngraph_parallel gives each thread a contiguous range of the tasks, and then works as thread 0.
; A thread runs its own range, steals from the others, and subtracts what it ran from the count of pending tasks.
; An idle worker spins briefly and then sleeps.
;
; Beside PyTorch, two sets of spinning threads would take each other's cores. So the pool can borrow the
; process's OpenMP team, whose members then take the seats in place of its own workers.

; A seat is one thread's record. Its range of tasks is one word: the next task in the low half, the end in the
; high half. The owner takes tasks from the front, and threads that have run out steal from the back.
;             range sleeping pool index thread mutex   condition  a team member's scratch
%Seat = type { i64, i64, ptr, i64, i64, [10 x i64], [16 x i64], ptr }

; OpenMP's GOMP_parallel and omp_get_thread_num, and the size of its team, which is 0 if there is none to borrow.
%Team = type { ptr, ptr, i64 }

; All zeros is an idle pool with no workers, which is also how the child of a fork resets it.
;             busy workers body captures threads stopping pending (pad) and team    seats
%Pool = type { i64, i64, ptr, ptr, i64, [3 x i64], i64, { [20 x i64], %Team }, [256 x %Seat] }

; Pause for one turn of a spin loop. Every 64th turn yields the core, in case another thread needs it.
define internal void @relax(i64 %turn) nounwind {
  call void $SPIN_HINT
  %low = and i64 %turn, 63
  %due = icmp eq i64 %low, 63
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Tell whether a range is not empty.
define internal i1 @has_tasks(i64 %range) nounwind {
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

; Run a task and return true. Every 16th task first polls for signals, and returns false without running if the
; call has failed or been interrupted. The context is the first field of the captures.
define internal i1 @run(ptr %body, ptr %captures, ptr %scratch, i64 %task) nounwind alwaysinline {
entry:
  %context = load ptr, ptr %captures
  %low = and i64 %task, 15
  %due = icmp eq i64 %low, 0
  br i1 %due, label %poll, label %run
poll:
  call void @ngraph_poll(ptr %context)
  %status.at = getelementptr %Context, ptr %context, i64 0, i32 6
  %status = load atomic i32, ptr %status.at monotonic, align 4
  %well = icmp eq i32 %status, 0
  br i1 %well, label %run, label %stop
run:
  call void %body(ptr %captures, ptr %scratch, i64 %task)
  ret i1 true
stop:
  ret i1 false
}

; Run tasks from one seat until it has none, and return how many were taken. %steal takes them from the back.
; If the call has failed, the rest of the range is dropped, and counts as taken.
define internal i64 @drain(ptr %pool, ptr %scratch, i64 %index, i1 %steal) nounwind {
entry:
  %seat = getelementptr %Pool, ptr %pool, i64 0, i32 8, i64 %index
  %change = select i1 %steal, i64 -4294967296, i64 1
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%more, %run]
  %range = load atomic i64, ptr %seat acquire, align 8
  %any = call i1 @has_tasks(i64 %range)
  br i1 %any, label %claim, label %done
claim:
  %left = add i64 %range, %change
  %swap = cmpxchg ptr %seat, i64 %range, i64 %left acq_rel acquire
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %run, label %look
run:
  ; The body and its captures are read only now: they cannot change while a claimed task is still pending.
  %front = and i64 %range, 4294967295
  %back = lshr i64 %left, 32
  %task = select i1 %steal, i64 %back, i64 %front
  %body.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %body = load ptr, ptr %body.at
  %captures.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %captures = load ptr, ptr %captures.at
  %ran = call i1 @run(ptr %body, ptr %captures, ptr %scratch, i64 %task)
  %more = add i64 %count, 1
  br i1 %ran, label %look, label %drop
drop:
  %rest = atomicrmw xchg ptr %seat, i64 0 acq_rel
  %rest.next = and i64 %rest, 4294967295
  %rest.end = lshr i64 %rest, 32
  %dropped = sub i64 %rest.end, %rest.next
  %all = add i64 %more, %dropped
  ret i64 %all
done:
  ret i64 %count
}

; Steal from every other seat. Then subtract those tasks, and the %own already run, from the pending count.
define internal void @help(ptr %pool, ptr %scratch, i64 %index, i64 %own) nounwind {
entry:
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %threads = load i64, ptr %threads.at
  br label %steal
steal:
  %step = phi i64 [1, %entry], [%next, %steal]
  %count = phi i64 [%own, %entry], [%total, %steal]
  %along = add i64 %index, %step
  %victim = urem i64 %along, %threads
  %stolen = call i64 @drain(ptr %pool, ptr %scratch, i64 %victim, i1 true)
  %total = add i64 %count, %stolen
  %next = add i64 %step, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %steal, label %report
report:
  %pending = getelementptr %Pool, ptr %pool, i64 0, i32 6
  atomicrmw sub ptr %pending, i64 %total release
  ret void
}

; The main function of a worker thread.
define internal ptr @worker(ptr %seat) nounwind {
entry:
  %sleeping = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %pool.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %pool = load ptr, ptr %pool.at
  %index.at = getelementptr %Seat, ptr %seat, i64 0, i32 3
  %index = load i64, ptr %index.at
  %mutex = getelementptr %Seat, ptr %seat, i64 0, i32 5
  %condition = getelementptr %Seat, ptr %seat, i64 0, i32 6
  %scratch.at = alloca ptr
  %error = call i32 @posix_memalign(ptr %scratch.at, i64 64, i64 $SCRATCH_BYTES)
  %scratch = load ptr, ptr %scratch.at
  %got = icmp eq i32 %error, 0
  br i1 %got, label %poll, label %resign
resign:
  ; Without scratch memory this thread cannot work, so the others will steal its tasks.
  ret ptr null
poll:
  %turn = phi i64 [0, %entry], [0, %work], [%next, %idle], [0, %awake]
  %own = call i64 @drain(ptr %pool, ptr %scratch, i64 %index, i1 false)
  %none = icmp eq i64 %own, 0
  br i1 %none, label %idle, label %work
work:
  call void @help(ptr %pool, ptr %scratch, i64 %index, i64 %own)
  br label %poll
idle:
  ; Spin for about half a millisecond, which is longer than the gap between kernels, or between calls in a loop.
  call void @relax(i64 %turn)
  %next = add i64 %turn, 1
  %patient = icmp ult i64 %next, 16384
  br i1 %patient, label %poll, label %doze
doze:
  ; This writes the sleeping flag and then reads the range, and @deal does the reverse. So at least one of the
  ; two sees the other's write, and no wake-up is lost.
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %sleeping seq_cst, align 8
  %range = load atomic i64, ptr %seat seq_cst, align 8
  %any = call i1 @has_tasks(i64 %range)
  br i1 %any, label %awake, label %rest
rest:
  %stopping.at = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 0
  %stopping = load atomic i64, ptr %stopping.at seq_cst, align 8
  %stays = icmp eq i64 %stopping, 0
  br i1 %stays, label %sleep, label %leave
leave:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call void @free(ptr %scratch)
  ret ptr null
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  store atomic i64 0, ptr %sleeping seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %poll
}

; Wake a seat's worker if it is asleep.
define internal void @wake(ptr %seat) nounwind {
  %sleeping = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %mutex = getelementptr %Seat, ptr %seat, i64 0, i32 5
  %condition = getelementptr %Seat, ptr %seat, i64 0, i32 6
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %sleeping seq_cst, align 8
  call i32 @pthread_cond_signal(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; The part of each member of an OpenMP team. One that has no seat, or no scratch memory, leaves it to the others.
define internal void @team_member(ptr %pool) nounwind {
entry:
  %number.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 1
  %number = load ptr, ptr %number.at
  %narrow = call i32 %number()
  %index = zext i32 %narrow to i64
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %threads = load i64, ptr %threads.at
  %seated = icmp ult i64 %index, %threads
  br i1 %seated, label %look, label %done
look:
  %scratch.at = getelementptr %Pool, ptr %pool, i64 0, i32 8, i64 %index, i32 7
  %earlier = load ptr, ptr %scratch.at
  %new = icmp eq ptr %earlier, null
  br i1 %new, label %allocate, label %work
allocate:
  %error = call i32 @posix_memalign(ptr %scratch.at, i64 64, i64 $SCRATCH_BYTES)
  %got = icmp eq i32 %error, 0
  br i1 %got, label %work, label %done
work:
  %scratch = load ptr, ptr %scratch.at
  %own = call i64 @drain(ptr %pool, ptr %scratch, i64 %index, i1 false)
  call void @help(ptr %pool, ptr %scratch, i64 %index, i64 %own)
  br label %done
done:
  ret void
}

; Make the pool borrow an OpenMP team, for the calls that ask for as many threads as it has.
define void @ngraph_borrow(ptr %pool, ptr %fork, ptr %number, i64 %size) nounwind {
  %fork.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 0
  store ptr %fork, ptr %fork.at
  %number.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 1
  store ptr %number, ptr %number.at
  %size.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 2
  store atomic i64 %size, ptr %size.at release, align 8
  ret void
}

; Give a seat its range, and start or wake its worker. If no thread can start, the others steal the range.
define internal void @deal(ptr %pool, i64 %index, i64 %first, i64 %end, i1 %borrows) nounwind {
entry:
  %seat = getelementptr %Pool, ptr %pool, i64 0, i32 8, i64 %index
  %mutex = getelementptr %Seat, ptr %seat, i64 0, i32 5
  %condition = getelementptr %Seat, ptr %seat, i64 0, i32 6
  %high = shl i64 %end, 32
  %range = or i64 %high, %first
  store atomic i64 %range, ptr %seat seq_cst, align 8
  br i1 %borrows, label %done, label %own
own:
  %workers.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %workers = load i64, ptr %workers.at
  %new = icmp ugt i64 %index, %workers
  br i1 %new, label %start, label %look
start:
  store i64 %index, ptr %workers.at
  %pool.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  store ptr %pool, ptr %pool.at
  %index.at = getelementptr %Seat, ptr %seat, i64 0, i32 3
  store i64 %index, ptr %index.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %thread = getelementptr %Seat, ptr %seat, i64 0, i32 4
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %seat)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %forget, label %done
forget:
  store i64 0, ptr %thread
  ret void
look:
  %sleeping.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %sleeping = load atomic i64, ptr %sleeping.at seq_cst, align 8
  %asleep = icmp ne i64 %sleeping, 0
  br i1 %asleep, label %wake, label %done
wake:
  call void @wake(ptr %seat)
  br label %done
done:
  ret void
}

; Run body(captures, scratch, task) for each task below %count. The caller works too, alone if the pool is busy.
define void @ngraph_parallel(ptr %context, ptr %body, ptr %captures, i64 %count) nounwind {
entry:
  %pool.at = getelementptr %Context, ptr %context, i64 0, i32 2
  %pool = load ptr, ptr %pool.at
  %scratch.at = getelementptr %Context, ptr %context, i64 0, i32 5
  %scratch = load ptr, ptr %scratch.at
  %allowed.at = getelementptr %Context, ptr %context, i64 0, i32 3
  %allowed = load i64, ptr %allowed.at
  %threads = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %threads, 1
  %fits = icmp ult i64 %count, 4294967296
  %shareable = and i1 %several, %fits
  br i1 %shareable, label %acquire, label %alone
acquire:
  %swap = cmpxchg ptr %pool, i64 0, i64 1 acquire monotonic
  %free = extractvalue {i64, i1} %swap, 1
  br i1 %free, label %publish, label %alone
alone:
  %task = phi i64 [0, %entry], [0, %acquire], [%next.task, %run]
  %left = icmp slt i64 %task, %count
  br i1 %left, label %run, label %done
run:
  %ran = call i1 @run(ptr %body, ptr %captures, ptr %scratch, i64 %task)
  %next.task = add i64 %task, 1
  br i1 %ran, label %alone, label %done
publish:
  %body.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  store ptr %body, ptr %body.at
  %captures.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  store ptr %captures, ptr %captures.at
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  store i64 %threads, ptr %threads.at
  %pending.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  store atomic i64 %count, ptr %pending.at monotonic, align 8
  ; OpenMP ends and starts threads whenever a team's size changes, so only a team of the same size will do.
  %size.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 2
  %size = load atomic i64, ptr %size.at acquire, align 8
  %borrows = icmp eq i64 %size, %allowed
  br label %share
share:
  %index = phi i64 [0, %publish], [%next.index, %share]
  %first = phi i64 [0, %publish], [%end, %share]
  %next.index = add i64 %index, 1
  %scaled = mul i64 %count, %next.index
  %end = udiv i64 %scaled, %threads
  call void @deal(ptr %pool, i64 %index, i64 %first, i64 %end, i1 %borrows)
  %more = icmp ult i64 %next.index, %threads
  br i1 %more, label %share, label %dealt
dealt:
  br i1 %borrows, label %team, label %work
team:
  %fork.at = getelementptr %Pool, ptr %pool, i64 0, i32 7, i32 1, i32 0
  %fork = load ptr, ptr %fork.at
  %members = trunc i64 %size to i32
  call void %fork(ptr @team_member, ptr %pool, i32 %members, i32 0)
  br label %work
work:
  %own = call i64 @drain(ptr %pool, ptr %scratch, i64 0, i1 false)
  call void @help(ptr %pool, ptr %scratch, i64 0, i64 %own)
  br label %wait
wait:
  %turn = phi i64 [0, %work], [%next.turn, %spin], [%next.turn, %poll]
  %pending = load atomic i64, ptr %pending.at acquire, align 8
  %finished = icmp eq i64 %pending, 0
  br i1 %finished, label %release, label %spin
spin:
  call void @relax(i64 %turn)
  %next.turn = add i64 %turn, 1
  %low = and i64 %next.turn, 1023
  %due = icmp eq i64 %low, 0
  br i1 %due, label %poll, label %wait
poll:
  ; Only this thread can handle signals, and a worker may still be in a long task.
  call void @ngraph_poll(ptr %context)
  br label %wait
release:
  store atomic i64 0, ptr %pool release, align 8
  br label %done
done:
  ret void
}

; Stop and join the workers of a pool that is idle.
define void @ngraph_stop(ptr %pool) nounwind {
entry:
  %stopping = getelementptr %Pool, ptr %pool, i64 0, i32 5, i64 0
  store atomic i64 1, ptr %stopping seq_cst, align 8
  %workers.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %workers = load i64, ptr %workers.at
  br label %next
next:
  %index = phi i64 [%workers, %entry], [%lower, %wake], [%lower, %join]
  %any = icmp sgt i64 %index, 0
  br i1 %any, label %wake, label %done
wake:
  %lower = sub i64 %index, 1
  %seat = getelementptr %Pool, ptr %pool, i64 0, i32 8, i64 %index
  call void @wake(ptr %seat)
  %thread.at = getelementptr %Seat, ptr %seat, i64 0, i32 4
  %thread = load i64, ptr %thread.at
  %started = icmp ne i64 %thread, 0
  br i1 %started, label %join, label %next
join:
  call i32 @pthread_join(i64 %thread, ptr null)
  br label %next
done:
  ret void
}

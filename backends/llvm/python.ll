; Calls from generated code back into Python: callbacks, and signal handlers. An exception cannot pass through
; native code, so it is saved in the context, and the status stops the call.

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)

; The pthread ID of Python's main thread, which context.py sets.
@ngraph_main_thread = global i64 0
@bytes_and_two_addresses = private constant [4 x i8] c"yKK\00"

; Return the time in nanoseconds, for a profile.
define i64 @ngraph_clock() nounwind {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $MONOTONIC_CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %part.at = getelementptr {i64, i64}, ptr %time, i64 0, i32 1
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %part
  ret i64 %now
}

; Move Python's current exception into the context, and set the status.
define internal void @keep_exception(ptr %context) nounwind {
  %type = getelementptr %Context, ptr %context, i64 0, i32 13, i64 0
  %value = getelementptr %Context, ptr %context, i64 0, i32 13, i64 1
  %traceback = getelementptr %Context, ptr %context, i64 0, i32 13, i64 2
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  %status = getelementptr %Context, ptr %context, i64 0, i32 6
  store atomic i32 $RAISED, ptr %status monotonic, align 4
  ret void
}

; Call the Python function(request, memory, sizes). A ctypes callback would swallow a Ctrl-C that came just
; before it.
define void @ngraph_ask(ptr %context, ptr %function, ptr %request, ptr %memory, ptr %sizes) nounwind {
entry:
  %gil = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %function, ptr @bytes_and_two_addresses, ptr %request, ptr %memory, ptr %sizes)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %keep, label %done
keep:
  call void @keep_exception(ptr %context)
  br label %done
done:
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %gil)
  ret void
}

; Run Python's signal handlers, at most ten times a second, and only on its main thread. The context's `due`
; is the time of the next run. It starts at 0, and the first poll only sets it, so a short call never waits for
; the GIL. A `due` of -1 means never.
define void @ngraph_poll(ptr %context) nounwind {
entry:
  %time = alloca {i64, i64}
  %self = call i64 @pthread_self()
  %main = load i64, ptr @ngraph_main_thread
  %is.main = icmp eq i64 %self, %main
  br i1 %is.main, label %look, label %done
look:
  ; Clock 6 is Linux's CLOCK_MONOTONIC_COARSE, which is the cheapest to read, and macOS's CLOCK_MONOTONIC.
  call i32 @clock_gettime(i32 6, ptr %time)
  %seconds = load i64, ptr %time
  %part.at = getelementptr {i64, i64}, ptr %time, i64 0, i32 1
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %part
  %due.at = getelementptr %Context, ptr %context, i64 0, i32 9
  %due = load i64, ptr %due.at
  %early = icmp ult i64 %now, %due
  br i1 %early, label %done, label %renew
renew:
  %next = add i64 %now, 100000000
  store i64 %next, ptr %due.at
  %first = icmp eq i64 %due, 0
  br i1 %first, label %done, label %check
check:
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %keep, label %release
keep:
  call void @keep_exception(ptr %context)
  store i64 -1, ptr %due.at
  br label %release
release:
  call void @PyGILState_Release(i32 %gil)
  br label %done
done:
  ret void
}

; The `create` function of an exported model, for systems that have a C library.

declare ptr @fopen(ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @ferror(ptr)
declare i32 @fclose(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @sysconf(i32)

; The mode for fopen: read, binary, and close on exec.
@binary = private constant [4 x i8] c"rbe\00"

; Return the number of cores that this thread may run on. If the machine has more than the 1024 that the set
; holds, return the number that are online.
define internal i64 @allowed_cores() nounwind {
entry:
  %set = alloca <16 x i64>
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %set)
  %known = icmp eq i32 %error, 0
  br i1 %known, label %count, label %all
count:
  %words = load <16 x i64>, ptr %set
  %counts = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %allowed = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %counts)
  ret i64 %allowed
all:
  ; 84 is _SC_NPROCESSORS_ONLN.
  %online = call i64 @sysconf(i32 84)
  ret i64 %online
}

; Make a context, read the weights from %path into it, and return an error code. %asked is the number of threads,
; or 0 for all cores. This is compiled for the baseline CPU, so that it can refuse one that is too old.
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
  br i1 %suits, label %open, label %refuse
refuse:
  ret i32 $WRONG_CPU
open:
  %file = call ptr @fopen(ptr %path, ptr @binary)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unreadable, label %make
unreadable:
  ret i32 $CANNOT_READ
make:
  %cores = call i64 @allowed_cores()
  %given = icmp sgt i32 %asked, 0
  %wide = sext i32 %asked to i64
  %wanted = select i1 %given, i64 %wide, i64 %cores
  %threads = call i64 @llvm.smin.i64(i64 %wanted, i64 $MAX_THREADS)
  %library = call ptr @ngraph_make(i64 %threads)
  %no.memory = icmp eq ptr %library, null
  br i1 %no.memory, label %close, label %read
read:
  %weights = call ptr @ngraph_weights(ptr %library)
  ; An arena has at least a byte to spare, so asking for one more byte detects a file that is too long.
  %most = add i64 $WEIGHT_BYTES, 1
  %count = call i64 @fread(ptr %weights, i64 1, i64 %most, ptr %file)
  %error = call i32 @ferror(ptr %file)
  %failed = icmp ne i32 %error, 0
  %trouble = select i1 %failed, i32 $CANNOT_READ, i32 $WRONG_WEIGHTS
  %whole = icmp eq i64 %count, $WEIGHT_BYTES
  br i1 %whole, label %check, label %close
check:
  %right = call i1 @ngraph_has_weights(ptr %library)
  %verdict = select i1 %right, i32 0, i32 $WRONG_WEIGHTS
  br label %close
close:
  %code = phi i32 [$NO_MEMORY, %make], [%trouble, %read], [%verdict, %check]
  call i32 @fclose(ptr %file)
  %good = icmp eq i32 %code, 0
  br i1 %good, label %give, label %undo
give:
  store ptr %library, ptr %result
  ret i32 0
undo:
  call void @${NAME}_destroy(ptr %library)
  ret i32 %code
}

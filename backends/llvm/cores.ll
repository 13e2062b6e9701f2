; The number of cores that an exported model may use on Linux, by its affinity mask and its cgroups' quotas.

declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @sysconf(i32)
declare ptr @fopen(ptr, ptr)
declare ptr @fgets(ptr, i32, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare ptr @strchr(ptr, i32)
declare ptr @strrchr(ptr, i32)
declare ptr @strstr(ptr, ptr)

; The mode for fopen: read, and close on exec.
@reading = private constant [3 x i8] c"re\00"
@two_numbers = private constant [8 x i8] c"%ld %ld\00"
@memberships = private constant $MEMBERSHIPS_FILE
; The files of version 2 and of version 1, each with %s for the group.
@quota_and_period = private constant $QUOTA_AND_PERIOD_FILE
@quota = private constant $QUOTA_FILE
@period = private constant $PERIOD_FILE
; The ways in which a line of memberships names version 2's one hierarchy, or version 1's for the CPU.
@controllers = private constant [4 x [6 x i8]] [
  [6 x i8] c"0::/\00\00", [6 x i8] c":cpu:\00", [6 x i8] c":cpu,\00", [6 x i8] c",cpu:\00"]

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

; Read up to two numbers from one of a group's files. A number that is not there is left as it was.
define internal void @read_numbers(ptr %format, ptr %group, ptr %first, ptr %second) nounwind {
entry:
  %path = alloca [4096 x i8]
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 4096, ptr %format, ptr %group)
  %file = call ptr @fopen(ptr %path, ptr @reading)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

; Return the least of %most and the quotas, in whole cores, of a group and its ancestors. The name is cut short.
define internal i64 @tightest_quota(ptr %group, i64 %most) nounwind {
entry:
  %quota.at = alloca i64
  %period.at = alloca i64
  br label %look
look:
  %least = phi i64 [%most, %entry], [%tighter, %rise]
  store i64 0, ptr %quota.at
  store i64 0, ptr %period.at
  call void @read_numbers(ptr @quota_and_period, ptr %group, ptr %quota.at, ptr %period.at)
  call void @read_numbers(ptr @quota, ptr %group, ptr %quota.at, ptr %period.at)
  call void @read_numbers(ptr @period, ptr %group, ptr %period.at, ptr %period.at)
  %quota = load i64, ptr %quota.at
  %given = load i64, ptr %period.at
  %period = call i64 @llvm.smax.i64(i64 %given, i64 1)
  %less = sub i64 %quota, 1
  %whole = sdiv i64 %less, %period
  %cores = add i64 %whole, 1
  %is.limited = icmp sgt i64 %quota, 0
  %limit = select i1 %is.limited, i64 %cores, i64 %least
  %tighter = call i64 @llvm.smin.i64(i64 %least, i64 %limit)
  %slash = call ptr @strrchr(ptr %group, i32 47)
  %is.root = icmp eq ptr %slash, null
  br i1 %is.root, label %done, label %rise
rise:
  store i8 0, ptr %slash
  br label %look
done:
  ret i64 %tighter
}

; Return the group that a line of memberships gives for the CPU, without its line feed, or else null.
define internal ptr @cpu_group(ptr %line) nounwind {
entry:
  %end = call ptr @strchr(ptr %line, i32 10)
  %is.cut = icmp eq ptr %end, null
  br i1 %is.cut, label %none, label %try
try:
  %index = phi i64 [0, %entry], [%next, %other]
  %pattern = getelementptr [6 x i8], ptr @controllers, i64 %index
  %found = call ptr @strstr(ptr %line, ptr %pattern)
  %matches = icmp ne ptr %found, null
  br i1 %matches, label %give, label %other
other:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 4
  br i1 %more, label %try, label %none
give:
  store i8 0, ptr %end
  %group = call ptr @strchr(ptr %line, i32 47)
  ret ptr %group
none:
  ret ptr null
}

define internal i64 @usable_cores() nounwind {
entry:
  %line = alloca [4096 x i8]
  %allowed = call i64 @allowed_cores()
  %file = call ptr @fopen(ptr @memberships, ptr @reading)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unlimited, label %next
unlimited:
  ret i64 %allowed
next:
  %cores = phi i64 [%allowed, %entry], [%cores, %parse], [%fewer, %limit]
  %read = call ptr @fgets(ptr %line, i32 4096, ptr %file)
  %ended = icmp eq ptr %read, null
  br i1 %ended, label %close, label %parse
parse:
  %group = call ptr @cpu_group(ptr %line)
  %is.other = icmp eq ptr %group, null
  br i1 %is.other, label %next, label %limit
limit:
  %fewer = call i64 @tightest_quota(ptr %group, i64 %cores)
  br label %next
close:
  call i32 @fclose(ptr %file)
  ret i64 %cores
}

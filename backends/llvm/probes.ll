; The two probes that measure a CPU's roofline. Each takes a buffer, its number of floats, and a number of rounds.

; Measure peak arithmetic, by independent multiply-adds on two vectors. One fills half of the registers, and the
; other a quarter.
define void @spin(ptr %memory, i64 %floats, i64 %rounds) {
entry:
  %a.first = load $HALF, ptr %memory, align 4
  %b.first = load $QUARTER, ptr %memory, align 4
  br label %loop
loop:
  %round = phi i64 [0, %entry], [%next, %loop]
  %a = phi $HALF [%a.first, %entry], [%a.next, %loop]
  %b = phi $QUARTER [%b.first, %entry], [%b.next, %loop]
  %a.next = call $HALF @llvm.fmuladd($HALF %a, $HALF splat (float 0.5), $HALF splat (float 0.5))
  %b.next = call $QUARTER @llvm.fmuladd($QUARTER %b, $QUARTER splat (float 0.5), $QUARTER splat (float 0.5))
  %next = add i64 %round, 1
  %more = icmp ult i64 %next, %rounds
  br i1 %more, label %loop, label %done
done:
  store volatile $HALF %a.next, ptr %memory, align 4
  store volatile $QUARTER %b.next, ptr %memory, align 4
  ret void
}

; Measure memory bandwidth, by negating the buffer in place, 64 floats at a time.
define void @stream(ptr %memory, i64 %floats, i64 %rounds) {
entry:
  br label %outer
outer:
  %round = phi i64 [0, %entry], [%next, %again]
  br label %inner
inner:
  %i = phi i64 [0, %outer], [%after, %inner]
  %place = getelementptr float, ptr %memory, i64 %i
  %old = load <64 x float>, ptr %place, align 4
  %new = fneg <64 x float> %old
  store <64 x float> %new, ptr %place, align 4
  %after = add i64 %i, 64
  %within = icmp ult i64 %after, %floats
  br i1 %within, label %inner, label %again
again:
  %next = add i64 %round, 1
  %more = icmp ult i64 %next, %rounds
  br i1 %more, label %outer, label %done
done:
  ret void
}

; An exported model's test that the CPU and the operating system support its level of x86-64, such as v3.

define internal { i32, i32, i32, i32 } @cpuid(i32 %leaf, i32 %subleaf) nounwind $BASELINE {
  %words = call { i32, i32, i32, i32 } asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %subleaf)
  ret { i32, i32, i32, i32 } %words
}

define internal i1 @has_all(i32 %word, i32 %bits) nounwind $BASELINE {
  %found = and i32 %word, %bits
  %all = icmp eq i32 %found, %bits
  ret i1 %all
}

; Tell whether the level's bits are set in CPUID leaves 1, 7 and 0x80000001, and in XCR0.
define internal i1 @suits_cpu() nounwind $BASELINE {
entry:
  %basic = call { i32, i32, i32, i32 } @cpuid(i32 1, i32 0)
  %basic.c = extractvalue { i32, i32, i32, i32 } %basic, 2
  %has.basic = call i1 @has_all(i32 %basic.c, i32 $BASIC_BITS)
  ; A level without AVX needs nothing more. `xgetbv` would fault on a CPU that failed the first test.
  %asks = icmp ne i32 $STATE_BITS, 0
  %goes.on = and i1 %has.basic, %asks
  br i1 %goes.on, label %more, label %done
done:
  ret i1 %has.basic
more:
  %later = call { i32, i32, i32, i32 } @cpuid(i32 7, i32 0)
  %later.b = extractvalue { i32, i32, i32, i32 } %later, 1
  %has.later = call i1 @has_all(i32 %later.b, i32 $LATER_BITS)
  %later.c = extractvalue { i32, i32, i32, i32 } %later, 2
  %has.vnni = call i1 @has_all(i32 %later.c, i32 $VNNI_BITS)
  %newest = call { i32, i32, i32, i32 } @cpuid(i32 7, i32 1)
  %newest.a = extractvalue { i32, i32, i32, i32 } %newest, 0
  %has.newest = call i1 @has_all(i32 %newest.a, i32 $NEWEST_BITS)
  %extended = call { i32, i32, i32, i32 } @cpuid(i32 -2147483647, i32 0)
  %extended.c = extractvalue { i32, i32, i32, i32 } %extended, 2
  %has.lzcnt = call i1 @has_all(i32 %extended.c, i32 32)
  %saved = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved.a = extractvalue { i32, i32 } %saved, 0
  %has.state = call i1 @has_all(i32 %saved.a, i32 $STATE_BITS)
  %both = and i1 %has.later, %has.lzcnt
  %has.level = and i1 %both, %has.state
  %has.extensions = and i1 %has.vnni, %has.newest
  %all = and i1 %has.level, %has.extensions
  ret i1 %all
}

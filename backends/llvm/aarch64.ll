; An exported model's test that an Arm CPU has the extensions of its target, such as the dot product.

declare i64 @getauxval(i64)

define internal i1 @suits_cpu() nounwind {
  %capabilities = call i64 @getauxval(i64 16) ; AT_HWCAP
  %found = and i64 %capabilities, $CAPABILITY_BITS
  %all = icmp eq i64 %found, $CAPABILITY_BITS
  ret i1 %all
}

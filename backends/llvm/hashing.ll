; Hashing memory on all threads, at the memory's speed. It detects changes, and is no defence against an attacker.

; A piece is one task: the address of some bytes, their count, and their hash.
%Piece = type { ptr, i64, i64 }

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.vector.reduce.add.v32i64(<32 x i64>)

; Mix 256 bytes into the state. Each step is a bijection of either, so one changed word always changes the result.
define internal <32 x i64> @mix(<32 x i64> %state, <32 x i64> %words) nounwind alwaysinline {
  %sum = xor <32 x i64> %state, %words
  %high = lshr <32 x i64> %sum, splat (i64 32)
  %folded = xor <32 x i64> %sum, %high
  %product = mul <32 x i64> %folded, splat (i64 -4658895280553007687)
  %top = lshr <32 x i64> %product, splat (i64 29)
  %mixed = xor <32 x i64> %product, %top
  ret <32 x i64> %mixed
}

; The captures are the context, and then the array of pieces.
define internal void @hash_piece(ptr %captures, ptr %scratch, i64 %task) nounwind {
entry:
  %last = alloca <32 x i64>
  %pieces.at = getelementptr ptr, ptr %captures, i64 1
  %pieces = load ptr, ptr %pieces.at
  %piece = getelementptr %Piece, ptr %pieces, i64 %task
  %start = load ptr, ptr %piece
  %bytes.at = getelementptr %Piece, ptr %piece, i64 0, i32 1
  %bytes = load i64, ptr %bytes.at
  %whole = and i64 %bytes, -256
  ; Each lane starts from another state, so that words cannot change lanes unnoticed.
  %lanes = call <32 x i64> @llvm.stepvector.v32i64()
  %seeds = mul <32 x i64> %lanes, splat (i64 -7046029254386353131)
  br label %test
test:
  %offset = phi i64 [0, %entry], [%next, %step]
  %state = phi <32 x i64> [%seeds, %entry], [%mixed, %step]
  %at = getelementptr i8, ptr %start, i64 %offset
  %more = icmp ult i64 %offset, %whole
  br i1 %more, label %step, label %finish
step:
  %words = load <32 x i64>, ptr %at, align 1
  %mixed = call <32 x i64> @mix(<32 x i64> %state, <32 x i64> %words)
  %next = add i64 %offset, 256
  br label %test
finish:
  %left = sub i64 %bytes, %whole
  store <32 x i64> zeroinitializer, ptr %last
  call void @llvm.memcpy.p0.p0.i64(ptr %last, ptr %at, i64 %left, i1 false)
  %tail = load <32 x i64>, ptr %last
  %final = call <32 x i64> @mix(<32 x i64> %state, <32 x i64> %tail)
  %hash = call i64 @llvm.vector.reduce.add.v32i64(<32 x i64> %final)
  %hash.at = getelementptr %Piece, ptr %piece, i64 0, i32 2
  store i64 %hash, ptr %hash.at
  ret void
}

; Fill in the hash of each piece. The first field of a context is its function that runs tasks.
define void @ngraph_hash(ptr %context, ptr %pieces, i64 %count) nounwind {
  %captures = alloca [2 x ptr]
  store ptr %context, ptr %captures
  %pieces.at = getelementptr ptr, ptr %captures, i64 1
  store ptr %pieces, ptr %pieces.at
  %parallel = load ptr, ptr %context
  call void %parallel(ptr %context, ptr @hash_piece, ptr %captures, i64 %count)
  ret void
}

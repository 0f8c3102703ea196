!vector = !tw.global<tensor<?xf32>>
!tile = tensor<512xf32>
!buffer = !tw.tmem<!tile, {}>
func.func @tmem_copy(%x: !vector {tw.name = "x", tw.dense = 0}, %out: !vector {tw.name = "out", tw.dense = 0}) {
  %c0 = arith.constant 0 : i32
  %buffer = "tw.alloc"() : () -> !buffer
  %loaded = "tw.load"(%x, %c0) : (!vector, i32) -> !tile
  "tw.store"(%buffer, %loaded, %c0) : (!buffer, !tile, i32) -> ()
  %back = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !tile
  "tw.store"(%out, %back, %c0) : (!vector, !tile, i32) -> ()
  return
}

!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!sums = tensor<128x128xf32>

func.func @chain(
    %q: !halves {tw.dense = 1, tw.aligned}, %k: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %rows: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %first, %step = "tw.worker"() : () -> (i32, i32)
  %count = "tw.tile_count"(%rows) {tile = array<i64: 128>} : (i32) -> i32
  scf.for %number = %first to %count step %step : i32 {
    %m = "tw.tile_offsets"(%number, %rows) {tile = array<i64: 128>} : (i32, i32) -> i32
    %queries = "tw.load"(%q, %m, %c0) : (!halves, i32, i32) -> !operand
    %sum = scf.for %n = %c0 to %rows step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
      %keys = "tw.load"(%k, %c0, %n) : (!halves, i32, i32) -> !operand
      %scores = "tw.dot"(%queries, %keys, %zeros) : (!operand, !operand, !sums) -> !sums
      %weights = arith.truncf %scores : !sums to !operand
      %values = "tw.load"(%k, %n, %c128) : (!halves, i32, i32) -> !operand
      %next = "tw.dot"(%weights, %values, %acc) : (!operand, !operand, !sums) -> !sums
      scf.yield %next : !sums
    }
    "tw.store"(%out, %sum, %m, %c0) : (!floats, !sums, i32, i32) -> ()
  }
  return
}

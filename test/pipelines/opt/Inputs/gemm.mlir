!in = !tw.global<tensor<?x?xbf16>>
func.func @gemm(%a: !in {tw.name = "a", tw.dense = 1, tw.aligned}, %b: !in {tw.name = "b", tw.dense = 1, tw.aligned},
                %out: !in {tw.name = "out", tw.dense = 1, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : tensor<128x128xf32>
  %rows = "tw.dim"(%out) {axis = 0} : (!in) -> i32
  %columns = "tw.dim"(%out) {axis = 1} : (!in) -> i32
  %depth = "tw.dim"(%a) {axis = 1} : (!in) -> i32
  %first, %step = "tw.worker"() : () -> (i32, i32)
  %count = "tw.tile_count"(%rows, %columns) {tile = array<i64: 128, 128>} : (i32, i32) -> i32
  scf.for %t = %first to %count step %step : i32 {
    %m, %n = "tw.tile_offsets"(%t, %rows, %columns) {tile = array<i64: 128, 128>} : (i32, i32, i32) -> (i32, i32)
    %sum = scf.for %k = %c0 to %depth step %c64 iter_args(%acc = %zeros) -> tensor<128x128xf32> : i32 {
      %x = "tw.load"(%a, %m, %k) : (!in, i32, i32) -> tensor<128x64xbf16>
      %y = "tw.load"(%b, %k, %n) : (!in, i32, i32) -> tensor<64x128xbf16>
      %next = "tw.dot"(%x, %y, %acc) : (tensor<128x64xbf16>, tensor<64x128xbf16>, tensor<128x128xf32>) -> tensor<128x128xf32>
      scf.yield %next : tensor<128x128xf32>
    }
    %narrow = arith.truncf %sum : tensor<128x128xf32> to tensor<128x128xbf16>
    "tw.store"(%out, %narrow, %m, %n) : (!in, tensor<128x128xbf16>, i32, i32) -> ()
  }
  return
}

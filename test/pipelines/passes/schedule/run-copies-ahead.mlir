// RUN: tilewright-opt %s --target=sm_80 --choose-schedule --lower-dots --assign-layouts --pipeline-loads --assign-roles --run-copies-ahead | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!rows = tensor<128x128xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: @each_step_starts_the_copies_of_the_next
func.func @each_step_starts_the_copies_of_the_next(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  // CHECK:         "tw.new_ring"() {stages = 2
  // CHECK-COUNT-2: "tw.async_load"
  // CHECK:         scf.for
  // CHECK:         "tw.wait"
  // CHECK-NOT:     "tw.mma_sync"
  // CHECK:         scf.if
  // CHECK-COUNT-2: "tw.async_load"
  // CHECK-COUNT-8: "tw.mma_sync"
  // CHECK-NOT:     tw.role
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %first, %step = "tw.worker"() : () -> (i32, i32)
  %count = "tw.tile_count"(%depth) {tile = array<i64: 128>} : (i32) -> i32
  scf.for %number = %first to %count step %step : i32 {
    %m = "tw.tile_offsets"(%number, %depth) {tile = array<i64: 128>} : (i32, i32) -> i32
    %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
      %a = "tw.load"(%x, %m, %k) : (!halves, i32, i32) -> !rows
      %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !rows
      %next = "tw.dot"(%a, %b, %acc) : (!rows, !rows, !sums) -> !sums
      scf.yield %next : !sums
    }
    "tw.store"(%out, %sum, %m, %c0) : (!floats, !sums, i32, i32) -> ()
  }
  return
}

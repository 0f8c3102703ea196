// RUN: tilewright-opt %s --stream-k | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!rows = tensor<128x128xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: @only_the_last_part_runs_the_epilogue
func.func @only_the_last_part_runs_the_epilogue(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) attributes {tw.options = {stream_k = 1}} {
  // CHECK:      "tw.dot"
  // CHECK:      %[[JOINED:.*]]:2 = "tw.join_parts"
  // CHECK:      scf.if %[[JOINED]]#0
  // CHECK-NEXT: "tw.store"({{.*}}, %[[JOINED]]#1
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

// CHECK-LABEL: @the_first_block_adds_the_parts_in_order
func.func @the_first_block_adds_the_parts_in_order(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32)
    attributes {tw.options = {stream_k = 1, cluster = 3}} {
  // CHECK:      "tw.block_rank"
  // CHECK:      "tw.dot"
  // CHECK:      %[[OWN:.*]] = "tw.hand_in"
  // CHECK:      scf.if
  // CHECK-NEXT: %[[SECOND:.*]] = "tw.handed_in"(%[[OWN]]) {rank = 1
  // CHECK-NEXT: %[[TWO:.*]] = arith.addf %[[OWN]], %[[SECOND]]
  // CHECK-NEXT: %[[THIRD:.*]] = "tw.handed_in"(%[[OWN]]) {rank = 2
  // CHECK-NEXT: %[[ALL:.*]] = arith.addf %[[TWO]], %[[THIRD]]
  // CHECK-NEXT: "tw.store"({{.*}}, %[[ALL]]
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

// RUN: tilewright-opt %s --target=sm_100a --lower-dots --assign-layouts --pipeline-loads --detach-mmas | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<64x64xf16>
!acc = tensor<64x64xf32>

// CHECK-LABEL: @one_accumulator_fills_while_the_other_drains
func.func @one_accumulator_fills_while_the_other_drains(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  // CHECK:      %[[RING:.*]] = "tw.new_ring"() {least = 1 : i64, stages = 2
  // CHECK-NEXT: "tw.alloc"(%[[RING]]) : (!tw.ring) -> !tw.tmem
  // CHECK:      %[[EMPTY:.*]] = "tw.acquire"(%[[RING]])
  // CHECK:      scf.for
  // CHECK:      "tw.mma"
  // CHECK-NEXT: "tw.release"{{.*}} {after_mma}
  // CHECK-NEXT: }
  // CHECK-NEXT: "tw.commit"(%[[RING]], %[[EMPTY]]) {after_mma}
  // CHECK:      %[[FULL:.*]] = "tw.wait"(%[[RING]])
  // CHECK:      "tw.load"
  // CHECK-NEXT: "tw.release"(%[[RING]], %[[FULL]])
  %zeros = arith.constant dense<0.0> : !acc
  scf.for %m = %c0 to %depth step %c64 : i32 {
    %sum = scf.for %k = %c0 to %depth step %c64 iter_args(%acc = %zeros) -> !acc : i32 {
      %a = "tw.load"(%x, %m, %k) : (!halves, i32, i32) -> !operand
      %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
      %next = "tw.dot"(%a, %b, %acc) : (!operand, !operand, !acc) -> !acc
      scf.yield %next : !acc
    }
    "tw.store"(%out, %sum, %m, %c0) : (!floats, !acc, i32, i32) -> ()
  }
  return
}

// CHECK-LABEL: @an_accumulator_that_the_loop_reads_goes_back_and_forth
func.func @an_accumulator_that_the_loop_reads_goes_back_and_forth(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  // CHECK:      %[[RING:.*]] = "tw.new_ring"() {least = 1 : i64, stages = 1
  // CHECK:      arith.addf
  // CHECK:      "tw.commit"(%[[RING]]
  // CHECK:      %[[FULL:.*]] = "tw.wait"(%[[RING]])
  // CHECK:      "tw.mma"
  // CHECK-NEXT: "tw.release"(%[[RING]], %[[FULL]]) {after_mma}
  %zeros = arith.constant dense<0.0> : !acc
  %sum = scf.for %k = %c0 to %depth step %c64 iter_args(%acc = %zeros) -> !acc : i32 {
    %a = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> !operand
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %doubled = arith.addf %acc, %acc : !acc
    %next = "tw.dot"(%a, %b, %doubled) : (!operand, !operand, !acc) -> !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}

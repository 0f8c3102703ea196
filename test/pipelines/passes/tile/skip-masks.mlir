// RUN: tilewright-opt %s --skip-masks | FileCheck %s
!rows = tensor<64x64xf16>
!sums = tensor<64x64xf32>

// CHECK-LABEL: @only_a_step_that_reaches_the_end_is_masked
func.func @only_a_step_that_reaches_the_end_is_masked(%out: !tw.global<tensor<?x?xf32>>, %keys: i32) {
  // CHECK:      %[[SCORES:.*]] = "tw.dot"
  // CHECK-NOT:  arith.select
  // CHECK:      scf.if
  // CHECK-NEXT: scf.yield %[[SCORES]]
  // CHECK-NEXT: } else {
  // CHECK:      arith.select {{.*}}, %[[SCORES]]
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %ones = arith.constant dense<1.0> : !rows
  %zeros = arith.constant dense<0.0> : !sums
  scf.for %n = %c0 to %keys step %c64 : i32 {
    %scores = "tw.dot"(%ones, %ones, %zeros) : (!rows, !rows, !sums) -> !sums
    %steps = "tw.iota"() : () -> tensor<64xi32>
    %first = "tw.splat"(%n) : (i32) -> tensor<64xi32>
    %end = "tw.splat"(%keys) : (i32) -> tensor<64xi32>
    %two = arith.constant dense<2> : tensor<64xi32>
    %grouped = arith.shrsi %steps, %two : tensor<64xi32>
    %positions = arith.addi %grouped, %first : tensor<64xi32>
    %is_real = arith.cmpi slt, %positions, %end : tensor<64xi32>
    %row = "tw.reshape"(%is_real) : (tensor<64xi1>) -> tensor<1x64xi1>
    %mask = "tw.broadcast"(%row) : (tensor<1x64xi1>) -> tensor<64x64xi1>
    %masked = arith.select %mask, %scores, %zeros : tensor<64x64xi1>, !sums
    "tw.store"(%out, %masked, %c0, %n) : (!tw.global<tensor<?x?xf32>>, !sums, i32, i32) -> ()
  }
  return
}

// RUN: tilewright-opt %s --swap-operands --target=sm_90a | FileCheck %s
// RUN: tilewright-opt %s --swap-operands --target=sm_80 | FileCheck %s --check-prefix=KEPT
!halves = !tw.global<tensor<?x?xf16>>
!bytes = !tw.global<tensor<?x?xi8>>
!floats = !tw.global<tensor<?x?xf32>>
!sums = tensor<16x128xf32>

// KEPT-NOT: tw.permute
// CHECK-LABEL: @converted_weights_become_the_left_operand
func.func @converted_weights_become_the_left_operand(%x: !halves, %w: !bytes, %out: !floats, %stop: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant dense<0.0> : !sums
  %total = scf.for %k = %c0 to %stop step %c64 iter_args(%acc = %zero) -> !sums : i32 {
    %rows = "tw.load"(%x, %c0, %k) : (!halves, i32, i32) -> tensor<16x64xf16>
    %codes = "tw.load"(%w, %k, %c0) : (!bytes, i32, i32) -> tensor<64x128xi8>
    // CHECK:      %[[WEIGHTS:.*]] = arith.sitofp
    // CHECK-NEXT: %[[LEFT:.*]] = "tw.permute"(%[[WEIGHTS]])
    // CHECK:      %[[PRODUCT:.*]] = "tw.dot"(%[[LEFT]], {{.*}} -> tensor<128x16xf32>
    // CHECK-NEXT: "tw.permute"(%[[PRODUCT]])
    %weights = arith.sitofp %codes : tensor<64x128xi8> to tensor<64x128xf16>
    %next = "tw.dot"(%rows, %weights, %acc) : (tensor<16x64xf16>, tensor<64x128xf16>, !sums) -> !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %total, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// RUN: tilewright-opt %s --choose-schedule --lower-dots --assign-layouts --pipeline-loads --assign-roles --plan-loops --hold-operands | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!queries = tensor<128x64xf16>
!keys = tensor<64x64xf16>
!sums = tensor<128x64xf32>

// CHECK-LABEL: @an_operand_that_never_changes_is_loaded_once
func.func @an_operand_that_never_changes_is_loaded_once(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK:      %[[HELD:.*]] = "tw.load"
  // CHECK:      "tw.release"
  // CHECK:      scf.for
  // CHECK:      "tw.wgmma"(%[[HELD]],
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !queries
  %sum = scf.for %n = %c0 to %keys step %c64 iter_args(%acc = %zeros) -> !sums : i32 {
    %k = "tw.load"(%x, %c64, %n) : (!halves, i32, i32) -> !keys
    %scores = "tw.dot"(%q, %k, %zeros) : (!queries, !keys, !sums) -> !sums
    %weights = math.absf %scores : !sums
    %next = arith.addf %acc, %weights : !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// CHECK-LABEL: @it_is_not_held_where_special_functions_bound_the_loop
func.func @it_is_not_held_where_special_functions_bound_the_loop(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK-NOT: "tw.load"
  // CHECK:     "tw.wgmma"{{.*}} : (!tw.shared
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !queries
  %sum = scf.for %n = %c0 to %keys step %c64 iter_args(%acc = %zeros) -> !sums : i32 {
    %k = "tw.load"(%x, %c64, %n) : (!halves, i32, i32) -> !keys
    %scores = "tw.dot"(%q, %k, %zeros) : (!queries, !keys, !sums) -> !sums
    %weights = math.exp2 %scores : !sums
    %next = arith.addf %acc, %weights : !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// CHECK-LABEL: @one_that_changes_stays_in_shared_memory
func.func @one_that_changes_stays_in_shared_memory(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK-NOT: "tw.load"
  // CHECK:     "tw.wgmma"{{.*}} : (!tw.shared
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %sum = scf.for %n = %c0 to %keys step %c64 iter_args(%acc = %zeros) -> !sums : i32 {
    %q = "tw.load"(%x, %c0, %n) : (!halves, i32, i32) -> !queries
    %k = "tw.load"(%x, %c64, %n) : (!halves, i32, i32) -> !keys
    %scores = "tw.dot"(%q, %k, %zeros) : (!queries, !keys, !sums) -> !sums
    %weights = math.absf %scores : !sums
    %next = arith.addf %acc, %weights : !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// CHECK-LABEL: @so_does_one_that_the_registers_cannot_hold
func.func @so_does_one_that_the_registers_cannot_hold(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK-NOT: "tw.load"
  // CHECK:     "tw.wgmma"{{.*}} : (!tw.shared
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : tensor<128x128xf32>
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> tensor<128x384xf16>
  %sum = scf.for %n = %c0 to %keys step %c128 iter_args(%acc = %zeros) -> tensor<128x128xf32> : i32 {
    %k = "tw.load"(%x, %c128, %n) : (!halves, i32, i32) -> tensor<384x128xf16>
    %scores = "tw.dot"(%q, %k, %zeros)
        : (tensor<128x384xf16>, tensor<384x128xf16>, tensor<128x128xf32>) -> tensor<128x128xf32>
    %weights = math.absf %scores : tensor<128x128xf32>
    %next = arith.addf %acc, %weights : tensor<128x128xf32>
    scf.yield %next : tensor<128x128xf32>
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, tensor<128x128xf32>, i32, i32) -> ()
  return
}

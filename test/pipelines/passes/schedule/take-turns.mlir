// RUN: tilewright-opt %s --lower-to=async | tilewright-opt --place-tmem --place-shared --insert-sync --take-turns | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!rows = tensor<128x128xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: @a_warpgroup_starts_both_products_in_its_turn
func.func @a_warpgroup_starts_both_products_in_its_turn(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK:      "tw.take_turn"
  // CHECK:      "tw.wgmma"
  // CHECK:      "tw.wgmma"
  // CHECK-NEXT: "tw.pass_turn"
  // CHECK-NEXT: "tw.wgmma_wait"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !rows
  %sum = scf.for %n = %c0 to %keys step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
    %k = "tw.load"(%x, %c128, %n) : (!halves, i32, i32) -> !rows
    %scores = "tw.dot"(%q, %k, %zeros) : (!rows, !rows, !sums) -> !sums
    %weights = math.exp2 %scores : !sums
    %rounded = arith.truncf %weights : !sums to !rows
    %v = "tw.load"(%x, %n, %c128) : (!halves, i32, i32) -> !rows
    %next = "tw.dot"(%rounded, %v, %acc) : (!rows, !rows, !sums) -> !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// CHECK-LABEL: @the_option_keeps_them_free
func.func @the_option_keeps_them_free(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) attributes {tw.options = {turns = 0}} {
  // CHECK-NOT: "tw.take_turn"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !rows
  %sum = scf.for %n = %c0 to %keys step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
    %k = "tw.load"(%x, %c128, %n) : (!halves, i32, i32) -> !rows
    %scores = "tw.dot"(%q, %k, %zeros) : (!rows, !rows, !sums) -> !sums
    %weights = math.exp2 %scores : !sums
    %rounded = arith.truncf %weights : !sums to !rows
    %v = "tw.load"(%x, %n, %c128) : (!halves, i32, i32) -> !rows
    %next = "tw.dot"(%rounded, %v, %acc) : (!rows, !rows, !sums) -> !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

// CHECK-LABEL: @a_turn_covers_only_the_last_products
func.func @a_turn_covers_only_the_last_products(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK:      "tw.wgmma"
  // CHECK:      "tw.wgmma_wait"
  // CHECK:      "tw.take_turn"
  // CHECK-NEXT: "tw.wgmma"
  // CHECK-NEXT: "tw.pass_turn"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %sum = scf.for %n = %c0 to %keys step %c128 iter_args(%state = %zeros) -> !sums : i32 {
    %q = arith.truncf %state : !sums to !rows
    %k = "tw.load"(%x, %c128, %n) : (!halves, i32, i32) -> !rows
    %scores = "tw.dot"(%q, %k, %zeros) : (!rows, !rows, !sums) -> !sums
    %weights = math.exp2 %scores : !sums
    %rounded = arith.truncf %weights : !sums to !rows
    %next = "tw.dot"(%rounded, %k, %zeros) : (!rows, !rows, !sums) -> !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}

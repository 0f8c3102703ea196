// RUN: tilewright-opt %s --target=sm_90a --expand-scales | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: tilewright-opt %s --target=sm_100a --expand-scales | FileCheck %s --check-prefixes=CHECK,BLACKWELL
!bytes = !tw.global<tensor<?x?xi8>>
!floats = !tw.global<tensor<?x?xf32>>

// CHECK-LABEL: @fp4_is_scaled_in_registers_unless_the_tensor_cores_take_it
func.func @fp4_is_scaled_in_registers_unless_the_tensor_cores_take_it(%x: !bytes, %out: !floats, %at: i32) {
  %zero = arith.constant dense<0.0> : tensor<128x16xf32>
  %a = "tw.load"(%x, %at, %at) : (!bytes, i32, i32) -> tensor<128x32xi8>
  %b = "tw.load"(%x, %at, %at) : (!bytes, i32, i32) -> tensor<32x16xi8>
  %s = "tw.load"(%x, %at, %at) : (!bytes, i32, i32) -> tensor<128x2xi8>
  %t = "tw.load"(%x, %at, %at) : (!bytes, i32, i32) -> tensor<2x16xi8>
  // HOPPER:        "tw.dot"{{.*}} (tensor<128x64xbf16>, tensor<64x16xbf16>,
  // BLACKWELL-NOT: arith.mulf
  // BLACKWELL:     "tw.scaled_dot"
  %sum = "tw.scaled_dot"(%a, %b, %zero, %s, %t)
      : (tensor<128x32xi8>, tensor<32x16xi8>, tensor<128x16xf32>, tensor<128x2xi8>, tensor<2x16xi8>) -> tensor<128x16xf32>
  "tw.store"(%out, %sum, %at, %at) : (!floats, tensor<128x16xf32>, i32, i32) -> ()
  return
}

// CHECK-LABEL: @unpacking_is_arithmetic_everywhere
func.func @unpacking_is_arithmetic_everywhere(%x: !bytes, %at: i32) {
  %packed = "tw.load"(%x, %at, %at) : (!bytes, i32, i32) -> tensor<8x32xi8>
  // CHECK: arith.andi
  // CHECK: "tw.repack"{{.*}} (tensor<8x32xi16>) -> tensor<8x64xi8>
  %codes = "tw.unpack"(%packed) : (tensor<8x32xi8>) -> tensor<8x64xi8>
  "tw.store"(%x, %codes, %at, %at) : (!bytes, tensor<8x64xi8>, i32, i32) -> ()
  return
}

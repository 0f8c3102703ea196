// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// Each case breaks one rule of an op for block scales.
func.func @unpack_to_the_same_width(%source: tensor<16x32xi8>) {
  // expected-error @below {{tw.unpack: both tiles must be i8, and the last axis must double}}
  %0 = "tw.unpack"(%source) : (tensor<16x32xi8>) -> tensor<16x32xi8>
  return
}

// -----
!acc = tensor<16x8xf32>
func.func @fp4_times_fp8(%a: tensor<16x32xi8>, %b: tensor<32x8xf8E5M2>, %acc: !acc, %s: tensor<16x2xi8>, %t: tensor<2x8xi8>) {
  // expected-error @below {{tw.scaled_dot: both operands must be fp8 or both i8, both scales i8 or both f8E4M3FN, and the accumulator f32}}
  %0 = "tw.scaled_dot"(%a, %b, %acc, %s, %t) : (tensor<16x32xi8>, tensor<32x8xf8E5M2>, !acc, tensor<16x2xi8>, tensor<2x8xi8>) -> !acc
  return
}

// -----
!acc = tensor<16x8xf32>
func.func @scales_for_bytes_and_not_for_elements(%a: tensor<16x32xi8>, %b: tensor<32x8xi8>, %acc: !acc, %s: tensor<16x1xi8>, %t: tensor<1x8xi8>) {
  // expected-error @below {{tw.scaled_dot: the scales must be M x K/block and K/block x N}}
  %0 = "tw.scaled_dot"(%a, %b, %acc, %s, %t) : (tensor<16x32xi8>, tensor<32x8xi8>, !acc, tensor<16x1xi8>, tensor<1x8xi8>) -> !acc
  return
}

// -----
!rows = !tw.shared<tensor<128x4xi8>, {}>
!scales = !tw.tmem<tensor<128x4xi8>, {scales = 1}>
func.func @copy_of_plain_rows(%source: !rows, %scales: !scales) {
  // expected-error @below {{tw.copy_scales: the source must be row-major, of the scales' type, and rows/128 x blocks/4 x 512}}
  "tw.copy_scales"(%source, %scales) : (!rows, !scales) -> ()
  return
}

// -----
!atoms = !tw.shared<tensor<1x1x512xi8>, {}>
!cells = !tw.tmem<tensor<128x4xi8>, {}>
func.func @copy_to_ordinary_cells(%source: !atoms, %cells: !cells) {
  // expected-error @below {{tw.copy_scales: scales must be a TMem buffer of scales, not}}
  "tw.copy_scales"(%source, %cells) : (!atoms, !cells) -> ()
  return
}

// -----
!scales = !tw.tmem<tensor<128x4xi8>, {scales = 1}>
func.func @load_of_scales(%scales: !scales, %at: i32) {
  // expected-error @below {{tw.load: memory must be a tensor or a shared buffer or a TMem buffer, not}}
  %0 = "tw.load"(%scales, %at, %at) : (!scales, i32, i32) -> tensor<128x4xi8>
  return
}

// -----
!a = !tw.shared<tensor<128x64xi8>, {swizzle = 64}>
!b = !tw.shared<tensor<64x256xi8>, {dense = 0, swizzle = 64}>
!acc = !tw.tmem<tensor<128x256xf32>, {}>
!scales = !tw.tmem<tensor<128x4xi8>, {scales = 1}>
func.func @scales_for_half_the_columns(%a: !a, %b: !b, %acc: !acc, %accumulate: i1, %scales: !scales) {
  // expected-error @below {{tw.scaled_mma: the scales must be at least M x K/block and N x K/block}}
  "tw.scaled_mma"(%a, %b, %acc, %accumulate, %scales, %scales) : (!a, !b, !acc, i1, !scales, !scales) -> ()
  return
}

// -----
func.func @overlap_of_three_copies() {
  // expected-error @below {{tw.new_ring: an overlap must be a positive multiple of 16 columns, in a ring of two stages}}
  %0 = "tw.new_ring"() {stages = 3, overlap = 48} : () -> !tw.ring
  return
}

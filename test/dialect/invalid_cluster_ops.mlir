// RUN: tilewright-opt %s --split-input-file --verify-diagnostics
!copied = tensor<4xf32, "lanes 32, warps 4:0*1, blocks 2">

func.func @gathering_what_every_block_already_holds() {
  %ones = arith.constant dense<1.0> : !copied
  // expected-error @below {{tw.all_gather: each source must be spread over all blocks and have a like result, and the offset must be a multiple of 8}}
  %all = "tw.all_gather"(%ones) {operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (!copied) -> !copied
  return
}

// -----
func.func @hands_in_halves(%part: tensor<64xf16>) {
  // expected-error @below {{tw.hand_in: each part must have 32-bit elements and a result of its own type}}
  %0 = "tw.hand_in"(%part) {blocks = 2} : (tensor<64xf16>) -> tensor<64xf16>
  return
}

// -----
func.func @hands_in_alone(%part: tensor<64xf32>) {
  // expected-error @below {{tw.hand_in: there must be 2 to 8 blocks, and the offset must be a multiple of 16}}
  %0 = "tw.hand_in"(%part) {blocks = 1} : (tensor<64xf32>) -> tensor<64xf32>
  return
}

// -----
func.func @takes_the_part_of_no_block(%part: tensor<64xf32>) {
  %0 = "tw.hand_in"(%part) {blocks = 2} : (tensor<64xf32>) -> tensor<64xf32>
  // expected-error @below {{tw.handed_in: the operand must come from a `tw.hand_in` and have the result's type, and the rank must be another block's}}
  %1 = "tw.handed_in"(%0) {rank = 2} : (tensor<64xf32>) -> tensor<64xf32>
  return
}

// -----
!matrix = !tw.global<tensor<?x?xf16>>
!buffer = !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
func.func @multicast_to_scattered_ranks(%memory: !matrix, %ring: !tw.ring, %at: i32) {
  %all = "tw.alloc"(%ring) : (!tw.ring) -> !buffer
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %one = "tw.stage"(%all, %slot) : (!buffer, !tw.slot) -> !buffer
  // expected-error @below {{tw.tma_load: `rank_bits` must be a run of the low three bits}}
  "tw.tma_load"(%memory, %one, %at, %at) {multicast, rank_bits = 5} : (!matrix, !buffer, i32, i32) -> ()
  return
}

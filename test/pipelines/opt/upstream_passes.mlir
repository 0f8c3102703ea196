// RUN: tilewright-opt %s --canonicalize --cse | FileCheck %s --check-prefixes=CHECK,MERGED
// RUN: tilewright-opt -cse < %s | FileCheck %s --check-prefixes=CHECK,MERGED
// RUN: tilewright-opt %s --canonicalize="max-iterations=1 top-down=false" | FileCheck %s --check-prefixes=CHECK,APART
// RUN: tilewright-opt %s --pass-pipeline='builtin.module(func.func(canonicalize{top-down=false}, cse))' \
// RUN:   | FileCheck %s --check-prefixes=CHECK,MERGED
// RUN: tilewright-opt %s --pass-pipeline 'gpu.module(cse)' | FileCheck %s --check-prefixes=CHECK,APART
// RUN: tilewright-opt %s --convert-gpu-to-nvvm | FileCheck %s --check-prefix=NESTED

// CHECK-LABEL: @ir_without_tw_ops_need_not_be_a_kernel
func.func @ir_without_tw_ops_need_not_be_a_kernel(%a: f32, %out: memref<f32>) {
  // CHECK:      arith.mulf
  // APART-NEXT: arith.mulf
  // MERGED-NOT: arith.mulf
  %0 = arith.mulf %a, %a : f32
  %1 = arith.mulf %a, %a : f32
  %2 = arith.addf %0, %1 : f32
  memref.store %2, %out[] : memref<f32>
  return
}

// NESTED-LABEL: @a_flag_finds_the_op_that_its_pass_runs_on
gpu.module @a_flag_finds_the_op_that_its_pass_runs_on {
  // NESTED: llvm.func @empty
  gpu.func @empty() kernel {
    gpu.return
  }
}

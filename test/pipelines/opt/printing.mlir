// RUN: tilewright-opt %s --cse --canonicalize --mlir-print-ir-after-all -o %t 2>&1 | FileCheck %s --check-prefix=ALL
// ALL:     IR Dump After cse
// ALL:     arith.addi
// ALL:     IR Dump After canonicalize
// ALL-NOT: arith.addi

// RUN: tilewright-opt %s --cse --canonicalize --mlir-print-ir-after-change -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHANGE --implicit-check-not=Dump
// CHANGE: IR Dump After canonicalize

// RUN: tilewright-opt %s --cse --canonicalize --mlir-print-ir-before=canonicalize --mlir-timing -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NAMED --implicit-check-not=Dump
// NAMED:      IR Dump Before canonicalize
// NAMED:      Execution time report
// NAMED:      %) cse
// NAMED-NEXT: %) canonicalize
// NAMED:      (100.0%) total

// RUN: not tilewright-opt %s --pass-pipeline='func.func(symbol-dce)' --mlir-print-ir-after-failure 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FAILED
// FAILED: IR Dump After symbol-dce Failed
// FAILED: error: 'func.func' op was scheduled to run under SymbolDCE

// RUN: tilewright-opt %s --mlir-print-op-generic --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s
func.func @add_zero(%a: i32) -> i32 {
  %zero = arith.constant 0 : i32
  // CHECK: "arith.addi"{{.*}} loc("{{.*}}printing.mlir":[[@LINE+1]]:10)
  %sum = arith.addi %a, %zero : i32
  return %sum : i32
}

// RUN: tilewright-opt --help | FileCheck %s --check-prefixes=OPTIONS,OURS
// RUN: tilewright-opt --list-passes | FileCheck %s --check-prefixes=OURS,UPSTREAM

// OPTIONS:  --split-input-file
// OURS:     --simplify Folds constants
// OURS:     --lower-to-nvvm
// UPSTREAM: --symbol-dce

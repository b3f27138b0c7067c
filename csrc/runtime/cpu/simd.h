// Run-time choice of the instruction set. Only functions marked with a target use one.
#pragma once

#include <algorithm>

#include "voxel_layer.h"

#ifdef __x86_64__
#include <immintrin.h>
#define MMV_X86 1
#define MMV_TARGET_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt")))
#define MMV_TARGET_AVX512 __attribute__((target("avx512f,avx2,fma,bmi,bmi2,popcnt")))
#else
#define MMV_X86 0
#define MMV_TARGET_AVX2
#define MMV_TARGET_AVX512
#endif

namespace mmvoxel {
namespace cpu {

inline int best_simd() {
#if MMV_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return __builtin_cpu_supports("avx512f") ? MMV_AVX512 : MMV_AVX2;
  }
#endif
  return MMV_PORTABLE;
}

inline int simd_for(const mmv_context& context) {
  return std::min(best_simd(), int(context.max_simd));
}

}  // namespace cpu
}  // namespace mmvoxel

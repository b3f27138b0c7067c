// Tensor cores: one wrapper for each instruction. All 32 threads of a warp call these together.
//
// With g = lane / 4 and t = lane % 4, and counting k in 32-bit words, a thread holds
//   a: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)       of the 16 x 8 words of A
//   b: (t, g), (t + 4, g)                                   of the 8 x 8 words of B
//   totals: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)  of the 16 x 8 result
// A word is two 16-bit values or one TF32 value, so the three types share their addresses.
#pragma once

#include "runtime/block.h"

namespace mmvoxel {

// To nearest, ties to even. The multiplication itself would cut the low bits off, which biases a
// long sum.
MMV_HD float nearest_tf32(float value) {
  uint32_t bits = same_bits<uint32_t>(value);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  if (value == value) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
#endif
  return same_bits<float>(bits);
}

#ifdef __CUDACC__

#define MMV_SM75 (__CUDA_ARCH__ >= 750)  // ldmatrix, and mma.sync in float16

template <class T>
MMV_DEVICE constexpr bool has_tensor_cores(T) {
#if MMV_SM75
  return MMV_SM80 || std::is_same<T, Half>::value;
#else
  return false;
#endif
}

// Lanes 8i to 8i + 7 name the rows, a chunk each, of matrix i. A thread gets word t of row g.
MMV_DEVICE void load_matrices(uint32_t (&words)[4], const void* row) {
#if MMV_SM75
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
#endif
}

// The same, of each 8 x 8 matrix of 16-bit values transposed.
MMV_DEVICE void load_matrices_transposed(uint32_t (&words)[4], const void* row) {
#if MMV_SM75
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
#endif
}

// Only a tie may round otherwise than in nearest_tf32.
MMV_DEVICE uint32_t round_to_tf32(uint32_t bits) {
#if MMV_SM80 && __CUDA_ARCH__ < 900
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
#else
  return __float_as_uint(nearest_tf32(__uint_as_float(bits)));
#endif
}

#if MMV_SM80
#define MMV_MMA(variant)                                                            \
  asm volatile("mma.sync.aligned." variant                                          \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
               : "+f"(totals[0]), "+f"(totals[1]), "+f"(totals[2]), "+f"(totals[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define MMV_MMA(variant)
#endif

// totals += A @ B. The first argument only names the type.
MMV_DEVICE void mma(Half, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MMV_MMA("m16n8k16.row.col.f32.f16.f16.f32");
#if MMV_SM75 && !MMV_SM80  // Turing takes the two halves of k in turn
  MMV_UNROLL for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(totals[0]), "+f"(totals[1]), "+f"(totals[2]), "+f"(totals[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
  }
#endif
}
MMV_DEVICE void mma(BFloat16, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0,
                    uint32_t b1) {
  MMV_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
}
MMV_DEVICE void mma(float, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MMV_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

#else

bool emulates_tensor_cores();
template <class T>
bool has_tensor_cores(T) {
  return emulates_tensor_cores();
}
void load_matrices(uint32_t (&words)[4], const void* row);
void load_matrices_transposed(uint32_t (&words)[4], const void* row);
inline uint32_t round_to_tf32(uint32_t bits) {
  return same_bits<uint32_t>(nearest_tf32(same_bits<float>(bits)));
}
void mma(Half, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma(BFloat16, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma(float, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

#endif

}  // namespace mmvoxel

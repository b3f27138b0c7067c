// Checks the emulated instructions against CuTe's tables of which thread holds which element. An
// emulator and a kernel by one author could share a mistake; NVIDIA's tables cannot.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <random>

#include "block_emulator.h"
#include "runtime/mma.h"

namespace {

int checked = 0, wrong = 0;

void expect(bool right) { ++checked, wrong += !right; }

// CuTe numbers A by m + 16k, B by n + 8k and the result by m + 16n.
template <class T, class Instruction>
void check_mma() {
  using Traits = cute::MMA_Traits<Instruction>;
  constexpr int kParts = 4 / sizeof(T), kDepth = 8 * kParts;
  static_assert(cute::size<2>(typename Traits::Shape_MNK{}) == kDepth);
  std::mt19937 random;
  float a[16 * kDepth], b[8 * kDepth], c[16 * 8];
  for (float& value : a) value = random() % 256;
  for (float& value : b) value = random() % 256;
  for (float& value : c) value = random() % 256;
  mmvoxel::emulator::run_block(0, 32, nullptr, 0, [&] {
    const int lane = mmvoxel::thread_index();
    T own_a[4 * kParts], own_b[2 * kParts];
    uint32_t a_words[4], b_words[2];
    float totals[4];
    for (int i = 0; i < 4 * kParts; ++i)
      mmvoxel::store(own_a[i], a[typename Traits::ALayout{}(lane, i)]);
    for (int i = 0; i < 2 * kParts; ++i)
      mmvoxel::store(own_b[i], b[typename Traits::BLayout{}(lane, i)]);
    for (int i = 0; i < 4; ++i) totals[i] = c[typename Traits::CLayout{}(lane, i)];
    memcpy(a_words, own_a, sizeof a_words);
    memcpy(b_words, own_b, sizeof b_words);
    mmvoxel::mma(T{}, totals, a_words, b_words[0], b_words[1]);
    for (int i = 0; i < 4; ++i) {
      const int at = typename Traits::CLayout{}(lane, i);
      float expected = c[at];
      for (int k = 0; k < kDepth; ++k) expected += a[at % 16 + 16 * k] * b[at / 16 + 8 * k];
      expect(totals[i] == expected);
    }
  });
}

// These tables count in bits.
template <class Instruction>
void check_load(void (*load)(uint32_t (&)[4], const void*)) {
  using Traits = cute::Copy_Traits<Instruction>;
  alignas(16) uint16_t shared[256];
  for (int i = 0; i < 256; ++i) shared[i] = i;
  mmvoxel::emulator::run_block(0, 32, shared, sizeof shared, [&] {
    const int lane = mmvoxel::thread_index();
    uint32_t words[4];
    load(words, shared + typename Traits::SrcLayout{}(lane, 0) / 16);
    for (int i = 0; i < 8; ++i) {
      expect(int(words[i / 2] >> i % 2 * 16 & 0xffff) ==
             typename Traits::DstLayout{}(lane, 16 * i) / 16);
    }
  });
}

}  // namespace

// With an argument, the two loads are checked against each other's tables, which must fail.
int main(int count, char**) {
  using namespace mmvoxel;
  check_mma<Half, cute::SM80_16x8x16_F32F16F16F32_TN>();
  check_mma<BFloat16, cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  check_mma<float, cute::SM80_16x8x8_F32TF32TF32F32_TN>();
  check_load<cute::SM75_U32x4_LDSM_N>(count > 1 ? load_matrices_transposed : load_matrices);
  check_load<cute::SM75_U16x8_LDSM_T>(count > 1 ? load_matrices : load_matrices_transposed);
  std::printf("%d of %d entries agree\n", checked - wrong, checked);
  return wrong > 0;
}

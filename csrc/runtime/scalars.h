// The four element types, and the wider type in which each is computed.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
using Wide = std::conditional_t<std::is_same<T, double>::value, double, float>;

template <class To, class From>
MMV_HD To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kHalfToFloatBias = (127 - 15) << 23;

MMV_HD float widen(float value) { return value; }
MMV_HD double widen(double value) { return value; }
MMV_HD float widen(BFloat16 value) { return same_bits<float>(uint32_t(value.bits) << 16); }
MMV_HD float widen(Half value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const uint32_t sign = uint32_t(value.bits & 0x8000) << 16, magnitude = value.bits & 0x7fff;
  const uint32_t subnormal = same_bits<uint32_t>(float(int32_t(magnitude)) * (1.0f / (1 << 24)));
  const uint32_t normal = (magnitude << 13) + (magnitude < 0x7c00 ? 1 : 2) * kHalfToFloatBias;
  return same_bits<float>(sign | (magnitude < 0x400 ? subnormal : normal));
#endif
}

// Rounds to nearest, ties to even.
MMV_HD void store(float& to, float value) { to = value; }
MMV_HD void store(double& to, double value) { to = value; }
MMV_HD void store(BFloat16& to, float value) {
  const uint32_t bits = same_bits<uint32_t>(value);
  to.bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
MMV_HD void store(Half& to, float value) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(value));
#else
  const uint32_t bits = same_bits<uint32_t>(value), magnitude = bits & 0x7fffffff;
  uint32_t half = (magnitude - kHalfToFloatBias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Adding 0.5 leaves a subnormal's rounded digits at the end of the mantissa.
  if (magnitude < 0x38800000) half = same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5f);
  if (magnitude >= 0x477ff000) half = magnitude > kFloatInfinity ? 0x7e00 : 0x7c00;
  to.bits = uint16_t((bits >> 16 & 0x8000) | half);
#endif
}

// For small arrays, whose type is not worth a kernel of its own.
template <class W>
MMV_HD W load_as(const void* array, int64_t dtype, int64_t i) {
  if (dtype == MMV_FLOAT32) return static_cast<const float*>(array)[i];
  if (dtype == MMV_FLOAT64) return W(static_cast<const double*>(array)[i]);
  if (dtype == MMV_FLOAT16) return widen(static_cast<const Half*>(array)[i]);
  return widen(static_cast<const BFloat16*>(array)[i]);
}

MMV_HD int64_t load_index(const void* array, int64_t index_dtype, int64_t i) {
  if (index_dtype == MMV_INT32) return static_cast<const int32_t*>(array)[i];
  return static_cast<const int64_t*>(array)[i];
}

template <class W>
MMV_HD void store_as(void* array, int64_t dtype, int64_t i, W value) {
  if (dtype == MMV_FLOAT32) store(static_cast<float*>(array)[i], float(value));
  if (dtype == MMV_FLOAT64) store(static_cast<double*>(array)[i], double(value));
  if (dtype == MMV_FLOAT16) store(static_cast<Half*>(array)[i], float(value));
  if (dtype == MMV_BFLOAT16) store(static_cast<BFloat16*>(array)[i], float(value));
}

// The sum depends on the order in which threads arrive, so only some gradients on a GPU use this.
template <class W>
MMV_HD void atomic_add_real(W* address, W value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 600
  atomicAdd(address, value);
#else
  using Word = std::conditional_t<sizeof(W) == 8, uint64_t, uint32_t>;
  Word* const word = reinterpret_cast<Word*>(address);
  for (Word seen = atomic_load(word), expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomic_swap_if(word, expected, same_bits<Word>(same_bits<W>(expected) + value));
  }
#endif
}

// Adjacent elements that move in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T at[kCount];
};

// nvcc 11.2 treats the decltype of a generic lambda's parameter as a reference.
template <class T>
using Plain = std::decay_t<T>;

// Calls body with a value of the element type.
template <class Body>
void with_dtype(int64_t dtype, const Body& body) {
  switch (dtype) {
    case MMV_FLOAT32:
      return body(float{});
    case MMV_FLOAT64:
      return body(double{});
    case MMV_FLOAT16:
      return body(Half{});
    case MMV_BFLOAT16:
      return body(BFloat16{});
  }
  throw std::invalid_argument("dtype is not an mmv_dtype");
}

// For a kernel that is not worth compiling for halves.
template <class Body>
void with_wide_dtype(int64_t dtype, const Body& body) {
  if (dtype != MMV_FLOAT32 && dtype != MMV_FLOAT64) {
    throw std::invalid_argument("dtype must be float32 or float64");
  }
  dtype == MMV_FLOAT32 ? body(float{}) : body(double{});
}

}  // namespace mmvoxel

// An array of SIMD vectors. Like the kernels, this is compiled for each instruction set.
#if defined(HALP_VECTOR_ARRAY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_VECTOR_ARRAY_INL
#undef HALP_VECTOR_ARRAY_INL
#else
#define HALP_VECTOR_ARRAY_INL
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

/// Takes the place of std::array. A NEON vector has a constructor, which GCC can inline only into a
/// function that is compiled for the same instruction set, and std::array's is not.
template <class V, std::size_t N>
class VectorArray {
 public:
  HWY_INLINE VectorArray() {}  // Leaves the vectors unset.

  HWY_INLINE V& operator[](std::size_t i) { return vectors_[i]; }
  HWY_INLINE const V& operator[](std::size_t i) const { return vectors_[i]; }
  HWY_INLINE V* begin() { return vectors_; }
  HWY_INLINE V* end() { return vectors_ + N; }

 private:
  V vectors_[N];
};

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

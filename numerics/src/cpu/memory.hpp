// Host memory for the CPU back end.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>

#include "cpu/bytes.hpp"
#include "halp/numerics/tensor.hpp"

namespace halp::cpu {

/// Uninitialised memory that starts on a cache line and only ever grows.
class Buffer {
 public:
  /// Bytes after the end that a vector load may touch.
  static constexpr std::size_t slack = 64;

  /// Room for `count` elements. Growing loses the contents.
  template <class T>
  T* reserve(std::size_t count) {
    if (count * sizeof(T) > bytes_) grow(count * sizeof(T));
    return data<T>();
  }

  template <class T>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  void grow(std::size_t bytes);

  std::unique_ptr<void, Free> memory_;
  std::size_t bytes_ = 0;
};

/// Elements in `float` or `double` carriers, and apart from them the exponent of their scale.
///
/// A compact storage has bytes instead. If a store brings it something that no byte stands for,
/// such as a NaN, it grows to hold floats until the next store.
struct HostStorage : Storage {
  /// Readies a compact storage to be written, in bytes of this code or else in floats.
  void hold(const std::optional<ByteCode>& bytes) {
    if (!bytes) buffer.reserve<float>(size);
    code = bytes;
    ++version;
  }

  Buffer buffer;
  bool wide = false;
  int scale = 0;
  std::optional<ByteCode> code;  ///< It counts only while the storage is compact.
  std::uint64_t version = 0;     ///< Of a compact storage's contents.
};

inline HostStorage& host(const Tensor& tensor) {
  return static_cast<HostStorage&>(tensor.storage());
}

/// What the tensor's bytes stand for, or null if it is held in floats or doubles.
inline const ByteCode* byte_code(const Tensor& tensor) {
  const HostStorage& storage = host(tensor);
  return storage.compact && storage.code ? &*storage.code : nullptr;
}

/// The first byte of the whole storage, of which the tensor may be a slice.
inline std::uint8_t* all_bytes(const Tensor& tensor) {
  return host(tensor).buffer.data<std::uint8_t>();
}

/// The first element. `T` must be the tensor's carrier.
template <class T>
T* elements(const Tensor& tensor) {
  return host(tensor).buffer.data<T>() + tensor.offset();
}

/// Calls `visit` with a pointer to the first element, of the carrier's type.
template <class Visit>
void with_elements(const Tensor& tensor, const Visit& visit) {
  if (host(tensor).wide) {
    visit(elements<double>(tensor));
  } else {
    visit(elements<float>(tensor));
  }
}

/// The first element of a tensor whose carrier is known only at run time.
struct Elements {
  const void* first = nullptr;
  bool wide = false;
  std::size_t copies = 1;  ///< Of floats: how many copies there are, for threads to choose from,
  std::size_t pitch = 0;   ///< and how far apart.

  /// The copy for the thread that has this part of a ThreadPool::split().
  Elements for_part(std::size_t part) const {
    return {static_cast<const float*>(first) + part % copies * pitch, wide};
  }
};

/// Calls `visit` with a pointer to the first element, of the carrier's type.
template <class Visit>
void with_elements(Elements elements, const Visit& visit) {
  if (elements.wide) {
    visit(static_cast<const double*>(elements.first));
  } else {
    visit(static_cast<const float*>(elements.first));
  }
}

/// The elements of a tensor that is not held in bytes. Unpacker has those of any.
inline Elements any_elements(const Tensor& tensor) {
  Elements result{nullptr, host(tensor).wide};
  with_elements(tensor, [&result](const auto* first) { result.first = first; });
  return result;
}

}  // namespace halp::cpu

#include "cpu/unpacker.hpp"

namespace halp::cpu {

Elements Unpacker::operator()(const Tensor& tensor) {
  const ByteCode* const code = byte_code(tensor);
  if (code == nullptr) return any_elements(tensor);
  const Key key{&tensor.storage(), host(tensor).version, tensor.offset(), tensor.size()};
  if (slots_[0].key != key) std::swap(slots_[0], slots_[1]);
  if (slots_[0].key != key) {
    slots_[0].key = {};  // In case there is no memory.
    auto* const floats = slots_[0].floats.reserve<float>(key.size);
    pool_.split(key.size, pool_.worthwhile(key.size / 8), 0,
                [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
                  decode(*code, all_bytes(tensor), key.offset + begin, end - begin, 1,
                         floats + begin);
                });
    slots_[0].key = key;
  }
  return {slots_[0].floats.data<float>(), false};
}

}  // namespace halp::cpu

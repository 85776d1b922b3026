// Highway compiles the bodies in movement.hpp once for each instruction set. Max pooling and its
// gradient, which a small convolutional net spends real time in, have SIMD twins.
#include "cpu/move.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/numerics/map_plan.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/move.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Pooling of one image, in whole vectors however few the channels. Pixels are written in order, so
/// what one spills into the next is soon overwritten. Loads may run into a Buffer's slack.
template <class T>
class Pooler {
  using D = hn::CappedTag<T, 32 / sizeof(T)>;
  using Floats = hn::Rebind<float, D>;

 public:
  explicit Pooler(const MovePlan& plan)
      : window_(plan.window),
        channels_(plan.length),
        pitch_(plan.width * plan.length),
        down_(plan.height / plan.window),
        across_(plan.width / plan.window) {}

  void max_pool(const T* from, T* to, float* places) const {
    const D d;
    std::size_t room = down_ * across_ * channels_;
    for (std::size_t y = 0; y < down_; ++y) {
      for (std::size_t x = 0; x < across_;
           ++x, to += channels_, places += channels_, room -= channels_) {
        const T* corner = from + (y * pitch_ + x * channels_) * window_;
        for (std::size_t c = 0; c < channels_; c += hn::Lanes(d)) {
          auto best = hn::LoadU(d, corner + c);
          auto chosen = hn::Zero(d);
          auto place = hn::Zero(d);
          for (std::size_t ky = 0; ky < window_; ++ky) {
            for (std::size_t kx = 0; kx < window_; ++kx) {
              const auto candidate = hn::LoadU(d, corner + ky * pitch_ + kx * channels_ + c);
              const auto better = hn::Gt(candidate, best);
              best = hn::IfThenElse(better, candidate, best);
              chosen = hn::IfThenElse(better, place, chosen);
              place = hn::Add(place, hn::Set(d, 1));
            }
          }
          store(best, d, to + c, room - c);
          if constexpr (sizeof(T) == 4) {
            store(chosen, d, places + c, room - c);
          } else {
            store(hn::DemoteTo(Floats(), chosen), Floats(), places + c, room - c);
          }
        }
      }
    }
  }

  /// Spreads if `places` is null. The windows must cover the image.
  void unpool(const T* from, T* to, const float* places) const {
    const D d;
    std::size_t room = down_ * window_ * pitch_;
    for (std::size_t y = 0; y < down_ * window_; ++y) {
      const auto first_place = hn::Set(d, static_cast<T>(y % window_ * window_));
      std::size_t small = y / window_ * across_ * channels_;
      for (std::size_t x = 0; x < across_; ++x, small += channels_) {
        auto place = first_place;
        for (std::size_t kx = 0; kx < window_; ++kx, to += channels_, room -= channels_) {
          for (std::size_t c = 0; c < channels_; c += hn::Lanes(d)) {
            auto value = hn::LoadU(d, from + small + c);
            if (places != nullptr) {
              value = hn::IfThenElseZero(hn::Eq(load_places(places + small + c), place), value);
            }
            store(value, d, to + c, room - c);
          }
          place = hn::Add(place, hn::Set(d, 1));
        }
      }
    }
  }

 private:
  static HWY_INLINE hn::Vec<D> load_places(const float* places) {
    if constexpr (sizeof(T) == 4) {
      return hn::LoadU(D(), places);
    } else {
      return hn::PromoteTo(D(), hn::LoadU(Floats(), places));
    }
  }

  /// Stores at most `room` lanes: what follows the image may be another thread's.
  template <class Tag, class Lane>
  static HWY_INLINE void store(hn::Vec<Tag> value, Tag d, Lane* to, std::size_t room) {
    if (HWY_LIKELY(room >= hn::Lanes(d))) return hn::StoreU(value, d, to);
    std::array<Lane, 8> lanes{};
    hn::StoreU(value, d, lanes.data());
    for (std::size_t i = 0; i < room; ++i) to[i] = lanes[i];
  }

  std::size_t window_, channels_, pitch_, down_, across_;
};

template <class T>
void move_some(const MoveCall& call, const T* from, float* indices, std::size_t begin,
               std::size_t end) {
  const MovePlan& plan = call.plan;
  T* to = elements<T>(call.to);
  if (plan.kind == Move::gather && plan.length == 1) {  // As a transposition has them.
    for (std::size_t i = begin; i < end; ++i) to[i] = from[static_cast<std::int64_t>(indices[i])];
    return;
  }
  const std::size_t from_size = call.from.size() / plan.items;
  const std::size_t to_size = call.to.size() / plan.items;
  const bool grows = plan.kind == Move::unpool || plan.kind == Move::spread;
  for (std::size_t i = begin; i < end; ++i) {
    if (plan.kind == Move::max_pool) {
      Pooler<T>(plan).max_pool(from + i * from_size, to + i * to_size, indices + i * to_size);
    } else if (grows && to_size == from_size * plan.window * plan.window) {
      Pooler<T>(plan).unpool(from + i * from_size, to + i * to_size,
                             indices != nullptr ? indices + i * from_size : nullptr);
    } else {
      move_item(plan, i, from, to, indices);
    }
  }
}

template <class T>
void concatenate_as(const ConcatenateCall& call, Unpacker& unpack, int scale) {
  const std::size_t pitch = call.to.size() / call.rows;
  T* to = elements<T>(call.to);
  for (const Tensor& part : call.parts) {
    const T* from = static_cast<const T*>(unpack(part).first);
    const T factor = std::ldexp(T{1}, std::min(host(part).scale - scale, 0));
    const std::size_t width = part.size() / call.rows;
    for (std::size_t row = 0; row < call.rows; ++row) {
      for (std::size_t i = 0; i < width; ++i) to[row * pitch + i] = from[row * width + i] * factor;
    }
    to += width;
  }
}

}  // namespace

void move_items(const MoveCall& call, Elements from, float* indices, std::size_t begin,
                std::size_t end) {
  with_elements(from,
                [&](const auto* first) HWY_ATTR { move_some(call, first, indices, begin, end); });
}

void concatenate_parts(const ConcatenateCall& call, Unpacker& unpack, int scale) {
  host(call.to).wide ? concatenate_as<double>(call, unpack, scale)
                     : concatenate_as<float>(call, unpack, scale);
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {
namespace {

void require_rows(std::span<const float> all, std::size_t rows) {
  // With no branch, and with a flag as wide as a float, the loop vectorises.
  const auto outside = [limit = static_cast<float>(rows)](float index) {
    return static_cast<int>(!(index >= 0)) | static_cast<int>(!(index < limit));
  };
  int any = 0;
  for (const float index : all) any |= outside(index);
  if (any == 0) return;
  throw InputError(fmt::format("index {} is outside a table of {} rows",
                               *std::ranges::find_if(all, outside), rows));
}

}  // namespace

HWY_EXPORT(move_items);
HWY_EXPORT(concatenate_parts);

void move(const MoveCall& call, Unpacker& unpack, ThreadPool& pool) {
  const Elements from = unpack(call.from);
  // Only max pooling writes its indices, and those are new floats.
  const void* const unpacked = call.indices ? unpack(call.indices).first : nullptr;
  const std::span indices(static_cast<float*>(const_cast<void*>(unpacked)),
                          call.indices ? call.indices.size() : 0);
  if (call.plan.kind == Move::gather) require_rows(indices, call.from.shape().rows());
  if (call.plan.kind == Move::scatter_add) require_rows(indices, call.to.shape().rows());
  pool.split(call.plan.items, pool.worthwhile(std::max(call.from.size(), call.to.size()) / 2), 0,
             [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
               HWY_DYNAMIC_DISPATCH(move_items)(call, from, indices.data(), begin, end);
             });
  host(call.to).scale = host(call.from).scale;
  if (call.plan.kind == Move::max_pool) host(call.indices).scale = 0;
}

void concatenate(const ConcatenateCall& call, Unpacker& unpack) {
  const int scale = common_scale(call.parts, [&](const Tensor& part) {
    bool zero = false;
    with_elements(unpack(part), [&](const auto* first) {
      zero = std::all_of(first, first + part.size(), [](auto x) { return x == 0; });
    });
    return zero ? std::nullopt : std::optional(host(part).scale);
  });
  HWY_DYNAMIC_DISPATCH(concatenate_parts)(call, unpack, scale);
  host(call.to).scale = scale;
}

}  // namespace halp::cpu
#endif

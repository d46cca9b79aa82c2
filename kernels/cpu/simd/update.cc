// Applies an update rule to rows. The rules are scalar code that other devices share, so here it is
// the compiler that vectorizes them, once for each instruction set.

#include "kernels/core/update.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <variant>

#include "kernels/core/rounding.h"
#include "kernels/core/rules.h"
#include "kernels/core/views.h"
#include "kernels/cpu/runtime/types.h"
#include "kernels/cpu/simd/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/update.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_embeddingbag::cpu::HWY_NAMESPACE {
namespace {

// Rows between a prefetch and its use. Each has slots too, so it is less than in a lookup.
constexpr int kRowsAhead = 16;
// The hardware's own prefetcher takes over in a longer row.
constexpr int64_t kMaxPrefetchWidth = 256;
// Columns of a 16-bit row that are widened at a time.
constexpr int64_t kBlockWidth = 256;

template <typename V>
using SlotRows = std::array<V*, kMaxSlots>;

// The heart of the update. `offset` is where these columns start in each slot.
template <class Rule, typename V>
HWY_INLINE void ApplyRule(const Rule rule, V decay, const V* HWY_RESTRICT gradient,
                          V* HWY_RESTRICT weights, const SlotRows<V> slots, int64_t offset,
                          int64_t width) {
  if (decay != 0) {
    for (int64_t c = 0; c < width; ++c) weights[c] -= weights[c] * decay;
  }
  for (int64_t c = 0; c < width; ++c) {
    V state[kMaxSlots];
    for (int s = 0; s < Rule::kSlots; ++s) state[s] = slots[s][offset + c];
    rule(gradient[c], weights[c], state);
    for (int s = 0; s < Rule::kSlots; ++s) slots[s][offset + c] = state[s];
  }
}

template <class Rule, typename T>
HWY_INLINE void UpdateRow(const Rule& rule, const Update<T>& update, int64_t id,
                          const Accumulator<T>* gradient) {
  const int64_t width = update.table.width;
  T* row = update.table.Row(id);
  if constexpr (std::is_same_v<T, Accumulator<T>>) {
    ApplyRule(rule, update.decay, gradient, row, update.slots, id * width, width);
  } else {
    constexpr Precision kPrecision =
        std::is_same_v<T, Float16> ? kFloat16Precision : kBFloat16Precision;
    const hn::ScalableTag<float> d;
    const auto key =
        static_cast<uint32_t>(MixInto(update.noise_key, update.keys ? update.keys[id] : id));
    float wide[kBlockWidth];
    for (int64_t first = 0; first < width; first += kBlockWidth) {
      const auto size = static_cast<int>(std::min(kBlockWidth, width - first));
      for (int c = 0; c < size; c += kLanes<decltype(d)>) {
        Write(d, Read(d, row + first + c, size - c), wide + c);
      }
      ApplyRule(rule, update.decay, gradient + first, wide, update.slots, id * width + first, size);
      for (int c = 0; c < size; ++c) {
        const float noise = Noise(key, static_cast<uint32_t>(first) + c);
        wide[c] = RoundStochastically(wide[c], noise, kPrecision);
      }
      for (int c = 0; c < size; c += kLanes<decltype(d)>) {
        Write(d, Read(d, wide + c), row + first + c, size - c);
      }
    }
  }
}

template <class Rule, typename T>
HWY_NOINLINE void UpdateRowsBy(const Rule rule, const Update<T> update, int count,
                               const int64_t* ids, const Accumulator<T>* const* gradients) {
  using V = Accumulator<T>;
  const int64_t width = update.table.width;
  const int64_t span = std::min(width, kMaxPrefetchWidth);
  const int64_t slot_width = kIsRowwise<Rule> ? 1 : width;
  for (int i = -kRowsAhead; i < count; ++i) {
    if (const int ahead = i + kRowsAhead; ahead < count) {
      Prefetch(update.table.Row(ids[ahead]), span * sizeof(T));
      Prefetch(gradients[ahead], span * sizeof(V));
      for (int s = 0; s < Rule::kSlots; ++s) {
        Prefetch(update.slots[s] + ids[ahead] * slot_width, std::min(span, slot_width) * sizeof(V));
      }
    }
    if (i < 0) continue;
    if constexpr (kIsRowwise<Rule>) {
      const V mean_square = DotOf(gradients[i], gradients[i], width) / width;
      UpdateRow(rule.ForRow(mean_square, update.slots[0][ids[i]]), update, ids[i], gradients[i]);
    } else {
      UpdateRow(rule, update, ids[i], gradients[i]);
    }
  }
}

template <typename T>
void UpdateRows(const Update<T>& update, int count, const int64_t* ids,
                const Accumulator<T>* const* gradients) {
  std::visit([&](const auto& rule) { UpdateRowsBy(rule, update, count, ids, gradients); },
             update.rule);
}

}  // namespace
}  // namespace tf_embeddingbag::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_embeddingbag::cpu {

template <typename T>
void Updates<T>::Apply(const Update<T>& update, int count, const int64_t* ids,
                       const Accumulator<T>* const* gradients) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(UpdateRows<T>)(update, count, ids, gradients);
}

EB_INSTANTIATE_FOR_ELEMENT_TYPES(Updates);

}  // namespace tf_embeddingbag::cpu
#endif  // HWY_ONCE

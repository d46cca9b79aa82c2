// The optimizers' update rules, for one element. The formulas are those of Keras.
//
// They are plain scalar code without branches on the data, so that a CPU loop over a row vectorizes
// and any other device can call them too. A rule has kSlots values of state for each element, and
// is made from a Step that holds kSettings numbers.

#ifndef KERNELS_CORE_RULES_H_
#define KERNELS_CORE_RULES_H_

#include <cmath>
#include <cstdint>
#include <string_view>
#include <variant>

#include "kernels/core/host_device.h"

namespace tf_embeddingbag {

inline constexpr int kMaxSlots = 3;

struct Step {
  double learning_rate = 0;
  int64_t earlier_steps = 0;
  const double* settings = nullptr;
};

template <typename V>
struct Sgd {
  static constexpr std::string_view kName = "sgd";
  static constexpr int kSlots = 0;
  static constexpr int kSettings = 0;

  EB_HOST_DEVICE explicit Sgd(const Step& step) : rate(step.learning_rate) {}

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* /*slots*/) const {
    weight -= rate * gradient;
  }

  V rate;
};

// Settings: momentum. Slots: velocity.
template <typename V, bool kNesterov>
struct Momentum {
  static constexpr std::string_view kName = kNesterov ? "nesterov" : "momentum";
  static constexpr int kSlots = 1;
  static constexpr int kSettings = 1;

  explicit Momentum(const Step& step) : rate(step.learning_rate), momentum(step.settings[0]) {}

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* slots) const {
    slots[0] = slots[0] * momentum - gradient * rate;
    weight += kNesterov ? slots[0] * momentum - gradient * rate : slots[0];
  }

  V rate, momentum;
};

// Settings: epsilon. Slots: the sum of squared gradients.
template <typename V>
struct Adagrad {
  static constexpr std::string_view kName = "adagrad";
  static constexpr int kSlots = 1;
  static constexpr int kSettings = 1;

  explicit Adagrad(const Step& step) : rate(step.learning_rate), epsilon(step.settings[0]) {}

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* slots) const {
    slots[0] += gradient * gradient;
    weight -= rate * gradient / std::sqrt(slots[0] + epsilon);
  }

  V rate, epsilon;
};

// Adagrad whose slot has one value for a whole row.
template <typename V>
struct RowwiseAdagrad : Adagrad<V> {
  static constexpr std::string_view kName = "rowwise_adagrad";
  using Adagrad<V>::Adagrad;

  // Updates the slot from the mean of the row's squared gradients. Returns the rule for the row.
  EB_HOST_DEVICE Sgd<V> ForRow(V mean_square, V& slot) const {
    slot += mean_square;
    return Sgd<V>({this->rate / std::sqrt(slot + this->epsilon)});
  }
};

template <typename Rule>
inline constexpr bool kIsRowwise = Rule::kName == RowwiseAdagrad<float>::kName;

// Settings: beta 1, beta 2, epsilon. Slots: the two moments, and for AMSGrad the second's maximum.
template <typename V, bool kAmsgrad>
struct Adam {
  static constexpr std::string_view kName = kAmsgrad ? "amsgrad" : "adam";
  static constexpr int kSlots = kAmsgrad ? 3 : 2;
  static constexpr int kSettings = 3;

  explicit Adam(const Step& step)
      : rate(step.learning_rate * std::sqrt(Bias(step.settings[1], step)) /
             Bias(step.settings[0], step)),
        share_1(1 - step.settings[0]),
        share_2(1 - step.settings[1]),
        epsilon(step.settings[2]) {}

  static double Bias(double beta, const Step& step) {
    return 1 - std::pow(beta, static_cast<double>(step.earlier_steps) + 1);
  }

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* slots) const {
    slots[0] += (gradient - slots[0]) * share_1;
    slots[1] += (gradient * gradient - slots[1]) * share_2;
    if constexpr (kAmsgrad) slots[2] = slots[2] > slots[1] ? slots[2] : slots[1];
    weight -= slots[0] * rate / (std::sqrt(slots[kSlots - 1]) + epsilon);
  }

  V rate, share_1, share_2, epsilon;
};

// Settings: rho, momentum, epsilon. Slots: the mean square, then any velocity, then any mean.
template <typename V, bool kMomentum, bool kCentered>
struct Rmsprop {
  static constexpr std::string_view kName =
      kCentered ? (kMomentum ? "rmsprop_centered_momentum" : "rmsprop_centered")
                : (kMomentum ? "rmsprop_momentum" : "rmsprop");
  static constexpr int kSlots = 1 + kMomentum + kCentered;
  static constexpr int kSettings = 3;

  explicit Rmsprop(const Step& step)
      : rate(step.learning_rate),
        rho(step.settings[0]),
        share(1 - step.settings[0]),
        momentum(step.settings[1]),
        epsilon(step.settings[2]) {}

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* slots) const {
    V variance = slots[0] = rho * slots[0] + share * (gradient * gradient);
    if constexpr (kCentered) {
      const V mean = slots[kSlots - 1] = rho * slots[kSlots - 1] + share * gradient;
      variance -= mean * mean;
      variance = variance < 0 ? 0 : variance;  // Under a steady gradient, rounding takes it below.
    }
    V change = rate * gradient / std::sqrt(variance + epsilon);
    if constexpr (kMomentum) change = slots[1] = momentum * slots[1] + change;
    weight -= change;
  }

  V rate, rho, share, momentum, epsilon;
};

// Settings: learning rate power, L1, L2, L2 shrinkage, beta. Slots: the sum of squared gradients,
// and the linear term. The usual power, -0.5, has its own variant because a root vectorizes.
template <typename V, bool kSquareRoot>
struct Ftrl {
  static constexpr std::string_view kName = kSquareRoot ? "ftrl" : "ftrl_any_power";
  static constexpr int kSlots = 2;
  static constexpr int kSettings = 5;

  explicit Ftrl(const Step& step)
      : rate(step.learning_rate),
        power(-step.settings[0]),
        l1(step.settings[1]),
        twice_l2(rate == 0 ? 0 : 2 * step.settings[2] + step.settings[4] / step.learning_rate),
        twice_shrinkage(2 * step.settings[3]) {}

  EB_HOST_DEVICE V Power(V value) const {
    return kSquareRoot ? std::sqrt(value) : std::pow(value, power);
  }

  EB_HOST_DEVICE void operator()(V gradient, V& weight, V* slots) const {
    if (rate == 0) return;  // The formula divides by it.
    const V before = Power(slots[0]);
    slots[0] += gradient * gradient;
    const V after = Power(slots[0]);
    slots[1] += gradient + twice_shrinkage * weight - (after - before) / rate * weight;
    const V capped = slots[1] < l1 ? slots[1] : l1;
    weight = ((capped > -l1 ? capped : -l1) - slots[1]) / (after / rate + twice_l2);
  }

  V rate, power, l1, twice_l2, twice_shrinkage;
};

// Whether the rule's step changes nothing, whatever the gradient.
template <typename Rule>
bool IsIdle(const Rule& /*rule*/) {
  return false;
}

template <typename V, bool kSquareRoot>
bool IsIdle(const Ftrl<V, kSquareRoot>& rule) {
  return rule.rate == 0;
}

// To add a rule, list it here.
template <typename V>
using AnyRule = std::variant<Sgd<V>, Momentum<V, false>, Momentum<V, true>, Adagrad<V>,
                             RowwiseAdagrad<V>, Adam<V, false>, Adam<V, true>, Ftrl<V, true>,
                             Ftrl<V, false>, Rmsprop<V, false, false>, Rmsprop<V, true, false>,
                             Rmsprop<V, false, true>, Rmsprop<V, true, true>>;

}  // namespace tf_embeddingbag

#endif  // KERNELS_CORE_RULES_H_

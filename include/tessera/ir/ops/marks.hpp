#pragma once

// Ops that change nothing but gradients. The compiler's first pass removes them.

#include <tessera/ir/ops/functions.hpp>
#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

/// Returns its operands. The first is a function whose gradient is not that of the ops which make it. The others are
/// the arguments of that function.
struct KnownGradient {
  static constexpr std::string_view name = "known_gradient";
  Derivative derivative = Derivative::zero;
  Dims attributes{};  ///< Of the function.

  Types infer(const Signature& signature) const {
    require(derivative <= Derivative::zeta, "unknown derivative");
    const bool is_binary = derivative >= Derivative::polygamma;
    require_counts(name, signature, derivative <= Derivative::clamp ? 1 : is_binary ? 3 : 2);
    require_same_shapes(name, signature.operands);
    require(attributes.size() == (derivative == Derivative::rounded ? 2 : 0), "{} has the wrong attributes", name);
    return signature.operands;
  }

  /// That of the function.
  void pull_back(Pullback& at) const;
};

/// Returns its first operands. The region takes those and their cotangents, and gives the cotangents of the others.
struct OwnGradient {
  static constexpr std::string_view name = "with_gradient";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, signature.operands.size(), 1);
    const RegionType& rule = signature.regions[0];
    const auto count = std::min(std::ssize(rule.parameters) / 2, std::ssize(signature.operands));
    Types results(signature.operands.begin(), signature.operands.begin() + count);
    const Types inputs(signature.operands.begin() + count, signature.operands.end());
    require(rule.results == inputs, "with_gradient needs a rule that returns the types of the inputs, {}, not {}",
            list(inputs), list(rule.results));
    require_region(name, rule, joined(results, results), inputs);
    return results;
  }

  /// The region.
  void pull_back(Pullback& at) const;
};

/// Runs its region.
struct Recompute {
  static constexpr std::string_view name = "recompute";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 0, 1);
    require_region(name, signature.regions[0], {}, signature.regions[0].results);
    return signature.regions[0].results;
  }

  /// Runs the region again behind a barrier, and takes the gradient of that.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail

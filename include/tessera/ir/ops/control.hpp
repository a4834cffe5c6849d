#pragma once

#include <map>

#include <tessera/core/array_spec.hpp>
#include <tessera/ir/attributes.hpp>
#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

/// Regions: the condition and the body, both of the loop's state.
struct While {
  static constexpr std::string_view name = "while";
  std::optional<int64_t> trips;  ///< Of a counted loop, whose condition then need not run.

  static Types infer(const Signature& signature) {
    require_counts(name, signature, signature.operands.size(), 2);
    require_region(name, signature.regions[0], signature.operands, {TensorType(i1)});
    require_region(name, signature.regions[1], signature.operands, signature.operands);
    return signature.operands;
  }

  /// A second loop, backwards, which reads what the first now stacks for each trip.
  void pull_back(Pullback& at) const;
};

/// Runs the region that its operand numbers, or the last if it is out of range.
struct Case {
  static constexpr std::string_view name = "case";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 1, std::max<std::size_t>(signature.regions.size(), 1));
    require(signature.operands[0] == TensorType(i32), "case needs an i32 scalar, not {}", signature.operands[0]);
    for (const RegionType& branch : signature.regions) require_region(name, branch, {}, signature.regions[0].results);
    return signature.regions[0].results;
  }

  /// A second choice, which reads what the first now also returns.
  void pull_back(Pullback& at) const;
};

/// Returns its operands. Nothing is shared, moved or fused across it.
struct Barrier {
  static constexpr std::string_view name = "optimization_barrier";
  bool only_stores = false;  ///< A backend has put it there to give its operands buffers, and means no more by it.

  static Types infer(const Signature& signature) {
    require_counts(name, signature, signature.operands.size());
    return signature.operands;
  }

  /// A barrier.
  void pull_back(Pullback& at) const;
};

struct CustomCall {
  static constexpr std::string_view name = "custom_call";
  std::string target;
  Types results;
  CustomCallOptions options;
  std::vector<ArraySpec> whole_arrays{};  ///< After partitioning, what the operands and results are tiles of.
  std::vector<DType> declared_types{};    ///< Of the operands and results, once others stand for any of them.

  /// The letters of each operand and result.
  std::vector<std::string> terms() const {
    std::vector<std::string> found(1);
    for (const char c : options.rule) {
      if (c == ',' || c == '>') found.emplace_back();
      else if (c != ' ' && c != '-') found.back() += c;
    }
    return found;
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, signature.operands.size());
    const auto has = [](const Types& types, int64_t n) { return n >= 0 && n < std::ssize(types); };
    Dims aliased;
    for (const auto& [result, operand] : options.aliases) {
      require(has(results, result) && has(signature.operands, operand) &&
                  results[result] == signature.operands[operand] && !contains(aliased, operand),
              "custom call {}: result {} cannot alias operand {}", target, result, operand);
      aliased.push_back(operand);
    }
    for (const auto& [layouts, types] :
         {std::tie(options.operand_layouts, signature.operands), std::tie(options.result_layouts, results)}) {
      for (const auto& [n, layout] : layouts)
        require(has(types, n) && layout.rank() == types[n].rank(),
                "custom call {}: the layout {} does not fit array {}", target, layout, n);
    }
    require(options.scratch_bytes >= 0, "custom call {} has negative scratch", target);
    if (!options.rule.empty() && whole_arrays.empty()) check_rule(joined(signature.operands, results));
    return results;
  }

  Factors factors(const Signature& signature) const {
    Factors rule;
    for (const TensorType& type : joined(signature.operands, results))
      rule.tensors.emplace_back(type.rank(), Factors::none);
    if (options.rule.empty()) return rule;
    const std::vector<std::string> letters = terms();
    const std::string kept = options.rule.substr(options.rule.find('>'));
    std::map<char, int64_t> numbers;
    for (std::size_t n = 0; n < letters.size(); ++n) {
      for (std::size_t d = 0; d < letters[n].size(); ++d) {
        const char letter = letters[n][d];
        if (letter == '_' || (!contains(kept, letter) && !contains(options.summed, letter))) continue;
        if (!numbers.contains(letter))
          numbers[letter] = rule.add(contains(kept, letter) ? FactorKind::pass : FactorKind::reduce);
        rule.tensors[n][d] = numbers[letter];
      }
    }
    return rule;
  }

  static constexpr std::string_view no_gradient =
      "give it one by with_gradient, or pass its results through stop_gradient";

private:
  void check_rule(const Types& types) const {
    const std::vector<std::string> letters = terms();
    const std::size_t arrow = options.rule.find("->");
    require(letters.size() == types.size() && arrow != std::string::npos &&
                std::count(options.rule.begin() + static_cast<std::ptrdiff_t>(arrow), options.rule.end(), ',') + 1 ==
                    std::ssize(results),
            "custom call {}: the rule '{}' needs a term for each of {}, with '->' before the results", target,
            options.rule, list(types));
    require(options.summed.empty() || options.aliases.empty(),
            "custom call {}: a result that is summed cannot alias an operand", target);
    for (const auto& [result, operand] : options.aliases)
      require(letters[operand] == letters[letters.size() - results.size() + result],
              "custom call {}: result {} aliases operand {}, so both need the same letters", target, result, operand);
    std::map<char, int64_t> extents;
    for (std::size_t n = 0; n < types.size(); ++n) {
      require(std::ssize(letters[n]) == types[n].rank(), "custom call {}: '{}' does not fit {}", target, letters[n],
              types[n]);
      for (int64_t d = 0; d < types[n].rank(); ++d) {
        const char letter = letters[n][d];
        require(letter == '_' || (index_of(letters[n], letter) == d &&
                                  extents.try_emplace(letter, types[n].extent(d)).first->second == types[n].extent(d)),
                "custom call {}: '{}' in the rule '{}' is repeated in a term or has two extents", target, letter,
                options.rule);
      }
    }
  }
};

}  // namespace tessera::detail

#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>

namespace tessera {
namespace detail {

/// An array with a letter for each dimension.
struct Lettered {
  Value value;
  std::string letters;

  Dims dims_of(const std::string& some) const {
    return mapped(some, [&](char letter) { return index_of(letters, letter); });
  }
  /// Its letters that `others` has, or with `wanted` false those that it lacks.
  std::string among(const std::string& others, bool wanted = true) const {
    std::string found;
    std::copy_if(letters.begin(), letters.end(), std::back_inserter(found),
                 [&](char letter) { return contains(others, letter) == wanted; });
    return found;
  }
  Lettered summed_to(const std::string& kept, DType dtype) const {
    const std::string gone = among(kept, false);
    return {gone.empty() ? value : reduce_in_type(convert(value, dtype), Reduction::sum, dims_of(gone)), among(kept)};
  }
};

/// An einsum's operands and result, with letters of its own in place of each `...`.
class Equation {
public:
  Equation(std::string text, const Values& operands) : text_(std::move(text)) {
    std::erase(text_, ' ');
    const std::size_t arrow = text_.find("->");
    require(arrow != std::string::npos, "einsum '{}' needs '->' and the letters of the result", text_);
    terms.emplace_back();
    for (const char c : text_.substr(0, arrow)) {
      if (c == ',') terms.emplace_back();
      else terms.back().letters += c;
    }
    require(terms.size() == operands.size(), "einsum '{}' has {} terms for {} operands", text_, terms.size(),
            operands.size());

    std::string all;
    for (std::size_t n = 0; n < terms.size(); ++n) {
      terms[n].value = operands[n];
      name_dimensions(terms[n]);
      all += terms[n].letters;
    }
    for (Lettered& term : terms) drop_stretched(term);
    result = text_.substr(arrow + 2);
    spell_out(result, std::ssize(unnamed_));
    require(are_distinct(result) && result.find_first_not_of(all) == std::string::npos,
            "einsum '{}': each letter of the result must come once, and from an operand", text_);
  }

  std::vector<Lettered> terms;
  std::string result;

private:
  static constexpr std::string_view dots = "...";

  static bool are_distinct(const std::string& letters) {
    return std::set(letters.begin(), letters.end()).size() == letters.size();
  }
  /// Dimensions are aligned at their end, so the last has 1, the one before it 2, and so on.
  static void spell_out(std::string& letters, int64_t count) {
    const std::size_t at = letters.find(dots);
    if (at == std::string::npos) return;
    letters.erase(at, dots.size());
    for (int64_t n = 1; n <= count; ++n) letters.insert(at, 1, static_cast<char>(n));
  }
  bool is_unnamed(char letter) const { return letter > 0 && letter <= std::ssize(unnamed_); }

  void name_dimensions(Lettered& term) {
    const int64_t count = term.value.rank() - (std::ssize(term.letters) - std::ssize(dots));
    if (term.letters.find(dots) != std::string::npos) unnamed_.resize(std::max(std::ssize(unnamed_), count), 1);
    spell_out(term.letters, count);
    require(std::ssize(term.letters) == term.value.rank() && are_distinct(term.letters) && !contains(term.letters, '.'),
            "einsum '{}': {} needs one letter for each dimension, all different", text_, term.value.type());
    for (int64_t dim = 0; dim < term.value.rank(); ++dim) {
      const int64_t extent = term.value.extent(dim);
      if (!is_unnamed(term.letters[dim]) || extent == 1) continue;
      int64_t& common = unnamed_[term.letters[dim] - 1];
      require(common == 1 || common == extent, "einsum '{}': the '...' of {} does not broadcast: {} meets {}", text_,
              term.value.type(), extent, common);
      common = extent;
    }
  }

  /// A dimension that would be broadcast is as good as none.
  void drop_stretched(Lettered& term) const {
    Dims shape = term.value.shape();
    for (int64_t dim = term.value.rank() - 1; dim >= 0; --dim) {
      if (!is_unnamed(term.letters[dim]) || shape[dim] == unnamed_[term.letters[dim] - 1]) continue;
      shape.erase(shape.begin() + dim);
      term.letters.erase(dim, 1);
    }
    if (std::ssize(shape) < term.value.rank()) term.value = reshape(term.value, shape);
  }

  std::string text_;
  Dims unnamed_;  ///< The extents for `...`, from the last.
};

}  // namespace detail

template <int>
Value einsum(std::string equation, const Values& operands, DType dtype, Caller caller) {
  return detail::for_caller(caller, operands, [&] {
    const detail::Equation parsed(equation, operands);
    for (const Value& operand : operands) {
      detail::require(
          is_complex(dtype) || (is_float(dtype) ? !is_complex(operand.dtype()) : !is_inexact(operand.dtype())),
          "einsum '{}' cannot sum {} in {}; convert its result", equation, operand.type(), dtype);
    }
    const std::vector<detail::Lettered>& terms = parsed.terms;
    const DType between_terms = detail::is_narrow_float(dtype) ? f32 : dtype;
    detail::Lettered total = terms[0];
    for (std::size_t n = 1; n < terms.size(); ++n) {
      std::string later = parsed.result;
      for (std::size_t m = n + 1; m < terms.size(); ++m) later += terms[m].letters;
      const detail::Lettered a = total.summed_to(later + terms[n].letters, between_terms);
      const detail::Lettered b = terms[n].summed_to(later + a.letters, between_terms);
      const detail::Lettered both{{}, a.among(b.letters)};
      const std::string batch = both.among(later);
      const std::string summed = both.among(later, false);
      const DotDims dims{a.dims_of(summed), b.dims_of(summed), a.dims_of(batch), b.dims_of(batch)};
      total = {dot_general(a.value, b.value, dims, n + 1 < terms.size() ? between_terms : dtype),
               batch + a.among(b.letters, false) + b.among(a.letters, false)};
    }
    total = total.summed_to(parsed.result, between_terms);
    return convert(transpose(total.value, total.dims_of(parsed.result)), dtype);
  });
}

template <int>
Value einsum(std::string equation, const Values& operands, Caller caller) {
  return detail::for_caller(caller, operands, [&] {
    detail::require(!operands.empty(), "einsum '{}' needs an operand", equation);
    for (const Value& operand : operands) {
      detail::require(operand.dtype() == operands[0].dtype(),
                      "einsum '{}' of {} and {}: the element types differ; convert one", equation, operands[0].type(),
                      operand.type());
    }
    return einsum(equation, operands, operands[0].dtype());
  });
}

}  // namespace tessera

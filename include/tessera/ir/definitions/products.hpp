#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>

namespace tessera {

template <int>
Value dot_general(const Value& lhs, const Value& rhs, const DotDims& dims, std::optional<DType> dtype, Caller caller) {
  return detail::for_caller(caller, lhs, [&] {
    const Dims left = detail::joined(dims.lhs_batch, dims.lhs_contracting);
    const Dims right = detail::joined(dims.rhs_batch, dims.rhs_contracting);
    detail::require_dims("dot_general", left, lhs.type());
    detail::require_dims("dot_general", right, rhs.type());
    detail::require(left.size() == right.size() && dims.lhs_batch.size() == dims.rhs_batch.size(),
                    "dot_general of {} and {} must batch and contract as many dimensions of each", lhs.type(),
                    rhs.type());
    detail::require(dtype || lhs.dtype() == rhs.dtype(),
                    "dot_general of {} and {}: the element types differ; convert one", lhs.type(), rhs.type());
    detail::Dot dot{detail::sequence(lhs.rank()),
                    {},
                    detail::joined(dims.lhs_batch, detail::other_dims(lhs.rank(), left)),
                    dtype.value_or(lhs.dtype()),
                    dims.precision};
    for (std::int64_t d = 0, next = lhs.rank(); d < rhs.rank(); ++d) {
      const std::int64_t pair = detail::index_of(right, d);
      dot.rhs.push_back(pair >= 0 ? left[pair] : next++);
      if (pair < 0) dot.result.push_back(dot.rhs.back());
    }
    return detail::emit(std::move(dot), {lhs, rhs});
  });
}

template <int>
Value matmul(const Value& a, const Value& b, std::optional<DType> dtype, Caller caller) {
  return detail::for_caller(caller, a, [&] {
    detail::require(a.rank() > 0 && b.rank() > 0, "matmul of {} and {}: a scalar is not a matrix", a.type(), b.type());
    if (a.rank() == 1 || b.rank() <= 2)
      return dot_general(a, b, {{a.rank() - 1}, {std::max<std::int64_t>(b.rank() - 2, 0)}}, dtype);
    const std::int64_t batch = std::max(a.rank(), b.rank()) - 2;
    const auto widened = [&](const Value& x, const Value& other) {
      Dims shape = x.shape();
      shape.insert(shape.begin(), batch + 2 - x.rank(), 1);
      for (std::int64_t d = -other.rank(); d < -2; ++d) {
        if (shape.end()[d] == 1) shape.end()[d] = other.extent(d);
      }
      return broadcast(x, shape);
    };
    return dot_general(widened(a, b), widened(b, a),
                       {{batch + 1}, {batch}, detail::sequence(batch), detail::sequence(batch)}, dtype);
  });
}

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
  Lettered summed_to(const std::string& kept) const {
    const std::string gone = among(kept, false);
    return {gone.empty() ? value : reduce_in_type(widened(value), Reduction::sum, dims_of(gone)), among(kept)};
  }
};

}  // namespace detail

template <int>
Value einsum(std::string equation, const Values& operands, Caller caller) {
  return detail::for_caller(caller, operands, [&] {
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    detail::require(arrow != std::string::npos, "einsum '{}' needs '->' and the letters of the result", equation);
    const std::string output = equation.substr(arrow + 2);
    std::vector<detail::Lettered> terms(1);
    for (const char c : equation.substr(0, arrow)) {
      if (c == ',') terms.emplace_back();
      else terms.back().letters += c;
    }
    detail::require(terms.size() == operands.size(), "einsum '{}' has {} terms for {} operands", equation, terms.size(),
                    operands.size());
    const auto distinct = [](const std::string& letters) {
      return std::set(letters.begin(), letters.end()).size() == letters.size();
    };
    for (std::size_t n = 0; n < terms.size(); ++n) {
      terms[n].value = operands[n];
      detail::require(std::ssize(terms[n].letters) == operands[n].rank() && distinct(terms[n].letters),
                      "einsum '{}': {} needs one letter for each dimension, all different", equation,
                      operands[n].type());
      detail::require(operands[n].dtype() == operands[0].dtype(),
                      "einsum '{}' of {} and {}: the element types differ; convert one", equation, operands[0].type(),
                      operands[n].type());
    }
    detail::require(distinct(output) && output.find_first_not_of(equation.substr(0, arrow)) == std::string::npos &&
                        !detail::contains(output, ','),
                    "einsum '{}': each letter of the result must come once, and from an operand", equation);
    const DType dtype = operands[0].dtype();
    const DType between_terms = detail::is_narrow_float(dtype) ? f32 : dtype;
    detail::Lettered total = terms[0];
    for (std::size_t n = 1; n < terms.size(); ++n) {
      std::string later = output;
      for (std::size_t m = n + 1; m < terms.size(); ++m) later += terms[m].letters;
      const detail::Lettered a = total.summed_to(later + terms[n].letters);
      const detail::Lettered b = terms[n].summed_to(later + a.letters);
      const detail::Lettered both{{}, a.among(b.letters)};
      const std::string batch = both.among(later);
      const std::string summed = both.among(later, false);
      const DotDims dims{a.dims_of(summed), b.dims_of(summed), a.dims_of(batch), b.dims_of(batch)};
      total = {dot_general(a.value, b.value, dims, n + 1 < terms.size() ? between_terms : dtype),
               batch + a.among(b.letters, false) + b.among(a.letters, false)};
    }
    total = total.summed_to(output);
    return convert(transpose(total.value, total.dims_of(output)), dtype);
  });
}

template <int>
Value convolution(const Value& input, const Value& filter, ConvolutionOptions options, Caller caller) {
  return detail::for_caller(caller, input, [&] {
    const std::int64_t spatial = std::max<std::int64_t>(input.rank() - 2, 0);
    ConvolutionDims& dims = options.dims;
    if (dims.input.empty()) dims.input = detail::joined({0, spatial + 1}, detail::sequence(spatial, 1));
    if (dims.filter.empty()) dims.filter = detail::joined({spatial + 1, spatial}, detail::sequence(spatial));
    if (dims.output.empty()) dims.output = dims.input;
    detail::require(options.dtype || input.dtype() == filter.dtype(),
                    "convolution of {} with {}: the element types differ; convert one", input.type(), filter.type());
    return detail::emit(
        detail::Convolution{dims, detail::with_defaults(options.window, spatial), options.feature_groups,
                            options.batch_groups, options.dtype.value_or(input.dtype()), options.precision},
        {input, filter});
  });
}

}  // namespace tessera

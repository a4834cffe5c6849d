#pragma once

// How StableHLO and Shardy write each op.

#include <tessera/core/codec.hpp>
#include <tessera/ir/program.hpp>

namespace tessera::detail {

struct Spelling {
  std::string name;
  std::string attributes{};
  std::string region{};  ///< One that StableHLO has and the op does not.
};
using MaybeSpelling = std::optional<Spelling>;

/// Gives symbols to meshes as they come up.
class MeshNames {
public:
  std::string name(const Mesh& mesh) {
    if (!contains(meshes_, mesh)) meshes_.push_back(mesh);
    return formatted("@mesh{}", index_of(meshes_, mesh));
  }

  std::string sharding(const ShardingConstraint& constraint) {
    return formatted("<{}, {}>", name(constraint.sharding().mesh()), constraint.spec());
  }

  /// Shardy's attribute, or Tessera's where that cannot say it.
  std::string attribute(std::string_view key, const ShardingConstraint& constraint) {
    const Sharding& split = constraint.sharding();
    const bool standard = !split.has_halos() && !split.has_offsets() && split.reduction() == Reduction::sum;
    return formatted("{} = #{}.sharding{}", key, standard ? "sdy" : "tessera", sharding(constraint));
  }

  std::string declarations() const {
    std::string text;
    for (std::size_t n = 0; n < meshes_.size(); ++n) text += formatted("  sdy.mesh @mesh{} = {}\n", n, meshes_[n]);
    return text;
  }

private:
  std::vector<Mesh> meshes_;
};

inline std::string mlir_type(const TensorType& type) {
  std::string element(to_string(type.dtype()));
  if (is_unsigned(type.dtype())) element.insert(1, "i");
  if (is_complex(type.dtype())) element = formatted("complex<{}>", real_type(type.dtype()));
  return formatted("tensor<{}{}{}>", separated(type.shape(), "x"), type.rank() == 0 ? "" : "x", element);
}

inline std::string array_text(const Dims& values) {
  return formatted("array<i64{}{}>", values.empty() ? "" : ": ", separated(values, ", "));
}

/// Rows that are shorter than the longest, or than `columns`, are padded with -1.
inline std::string table_text(const std::vector<Dims>& rows, std::size_t columns) {
  for (const Dims& row : rows) columns = std::max(columns, row.size());
  const auto texts = mapped(rows, [&](const Dims& row) { return list(joined(row, Dims(columns - row.size(), -1))); });
  return formatted("dense<{}> : tensor<{}x{}xi64>", rows.empty() ? "" : formatted("[{}]", separated(texts, ", ")),
                   rows.size(), columns);
}

inline std::string window_text(const Window& window) {
  const auto pairs =
      mapped(sequence(std::ssize(window.low)), [&](int64_t d) { return Dims{window.low[d], window.high[d]}; });
  return formatted("window_strides = {}, padding = {}", array_text(window.strides), table_text(pairs, 2));
}

/// An op with no overload has no standard spelling.
template <class T>
MaybeSpelling spell(const T& /*op*/, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  if constexpr (is_one_of<T, Reshape, Case, Barrier, DeviceIndex>) return Spelling{formatted("stablehlo.{}", T::name)};
  else return std::nullopt;
}

inline MaybeSpelling spell(const Constant& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  std::string elements;
  if (op.type.dtype() == i1) {
    for_each_index(op.type.shape(), [&, n = int64_t{0}](const Dims& index) mutable {
      const auto run = [&](auto at_edge) {
        std::size_t count = 0;
        while (count < index.size() && at_edge(index.size() - 1 - count)) ++count;
        return count;
      };
      elements += (n == 0 ? "" : ", ") + std::string(run([&](std::size_t d) { return index[d] == 0; }), '[');
      elements += op.element(n++) != 0 ? "true" : "false";
      elements.append(run([&](std::size_t d) { return index[d] + 1 == op.type.shape()[d]; }), ']');
    });
  } else if (op.type.rank() == 0 && !is_complex(op.type.dtype())) {
    const Bits bits = op.element(0);
    const double value = to_double(op.type.dtype(), bits);
    if (is_signed(op.type.dtype())) elements = fmt::to_string(sign_extended(op.type.dtype(), bits));
    else if (is_unsigned(op.type.dtype())) elements = fmt::to_string(bits);
    else
      elements = std::isfinite(value) ? formatted("{:.{}e}", value, op.type.dtype() == f64 ? 16 : 8)
                                      : formatted("0x{:X}", bits);
  } else if (op.type.elements() > 0) {
    elements = "\"0x";
    // MLIR gives each element a byte, whose other bits are 0.
    const std::string unpacked =
        is_packed(op.type.dtype()) ? unpacked_bytes(u4, op.bytes->data(), op.type.elements()) : "";
    for (const char byte : unpacked.empty() ? *op.bytes : unpacked)
      (elements += "0123456789ABCDEF"[byte >> 4 & 15]) += "0123456789ABCDEF"[byte & 15];
    elements += '"';
  }
  return Spelling{"stablehlo.constant", formatted("value = dense<{}> : {}", elements, mlir_type(op.type))};
}

inline MaybeSpelling spell(const While& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.while", op.trips ? formatted("tessera.trips = {} : i64", *op.trips) : ""};
}

/// To other readers of the text, it does nothing.
inline MaybeSpelling spell(const KnownGradient& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.optimization_barrier", "tessera.derivative = " + quote(encoded(op))};
}

inline MaybeSpelling spell(const Iota& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.iota", formatted("iota_dimension = {} : i64", op.dim)};
}

inline MaybeSpelling spell(const Elementwise& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  if (!is_comparison(op.fn)) return Spelling{std::string(info(op.fn).name)};
  return Spelling{"stablehlo.compare",
                  formatted("comparison_direction = #stablehlo<comparison_direction {}>", info(op.fn).name)};
}

inline MaybeSpelling spell(const View& op, const Signature& signature, MeshNames& /*meshes*/) {
  const Dims& source = signature.operands[0].shape();
  const Dims& shape = op.map.shape;
  bool broadcast = true;
  bool in_order = source.size() == shape.size();
  bool reversal = shape == source;
  Dims dims;
  Dims reversed;
  Dims start;
  Dims limit;
  Dims strides;
  for (const DimRead& read : op.map.reads) {
    const int64_t d = std::ssize(dims);
    const bool empty = product(shape) == 0;
    if (read.terms.size() != 1 || read.divisor != 1 || (!empty && source[d] != 1 && read.may_miss(shape, source[d])))
      return std::nullopt;
    const auto [dim, scale] = read.terms[0];
    dims.push_back(dim);
    broadcast = broadcast && read.is_plain(shape, source[d]);
    in_order = in_order && dim == d && (empty || !read.may_miss(shape, source[d]));
    if (scale == -1 && read.offset == source[d] - 1) reversed.push_back(d);
    else reversal = reversal && read.is_plain(shape, source[d]);
    start.push_back(read.offset);
    strides.push_back(scale);
    limit.push_back(shape[dim] == 0 ? read.offset : read.range(shape).end);
  }
  if (broadcast && source.size() == shape.size())
    return Spelling{"stablehlo.transpose",
                    "permutation = " +
                        array_text(mapped(sequence(std::ssize(dims)), [&](int64_t d) { return index_of(dims, d); }))};
  if (broadcast) return Spelling{"stablehlo.broadcast_in_dim", "broadcast_dimensions = " + array_text(dims)};
  if (in_order && reversal) return Spelling{"stablehlo.reverse", "dimensions = " + array_text(reversed)};
  if (!in_order || *std::min_element(strides.begin(), strides.end()) < 1) return std::nullopt;
  return Spelling{"stablehlo.slice", formatted("start_indices = {}, limit_indices = {}, strides = {}",
                                               array_text(start), array_text(limit), array_text(strides))};
}

inline MaybeSpelling spell(const Pad& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.pad", formatted("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                                             array_text(op.low), array_text(op.high), array_text(op.interior))};
}

inline MaybeSpelling spell(const Concatenate& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.concatenate", formatted("dimension = {} : i64", op.dim)};
}

/// The dimension numbers of a gather or scatter, under the names that it has for them.
inline std::string addressing_text(const Addressing& addressing, const std::array<std::string_view, 5>& names) {
  std::array<Dims, 5> lists{Dims{}, {}, {}, {}, addressing.indexed};
  for (int64_t d = 0; d < std::ssize(addressing.along); ++d) {
    const int64_t along = addressing.along[d];
    if (along < 0) {
      lists[1].push_back(d);
    } else if (contains(addressing.batch, along)) {
      lists[2].push_back(d);
      lists[3].push_back(index_of(addressing.batch, along));
    } else {
      lists[0].push_back(along);
    }
  }
  std::string text;
  for (std::size_t n = 0; n < names.size(); ++n) text += formatted("{} = {}, ", names[n], list(lists[n]));
  return formatted("{}index_vector_dim = {}", text, addressing.batch.size());
}

inline std::string promises_text(const Addressing& addressing) {
  return std::string(addressing.sorted ? ", indices_are_sorted = true" : "") +
         (addressing.unique ? ", unique_indices = true" : "");
}

/// By Precision.
inline constexpr std::array<std::string_view, 4> precision_names{"", "DEFAULT", "HIGH", "HIGHEST"};

inline std::string precision_text(Precision precision) {
  if (precision == Precision::unspecified) return "";
  return formatted(", precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]",
                   precision_names[static_cast<std::size_t>(precision)]);
}

inline constexpr std::array<std::string_view, 5> gather_keys{
    "offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims", "start_index_map"};
inline constexpr std::array<std::string_view, 5> scatter_keys{"update_window_dims", "inserted_window_dims",
                                                              "input_batching_dims", "scatter_indices_batching_dims",
                                                              "scatter_dims_to_operand_dims"};

inline MaybeSpelling spell(const Gather& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  if (op.fill) return std::nullopt;
  const Dims sizes = mapped(op.addressing.along, [&](int64_t along) {
    return along < 0 || contains(op.addressing.batch, along) ? 1 : op.shape[along];
  });
  return Spelling{"stablehlo.gather", formatted("dimension_numbers = #stablehlo.gather<{}>, slice_sizes = {}{}",
                                                addressing_text(op.addressing, gather_keys), array_text(sizes),
                                                promises_text(op.addressing))};
}

inline MaybeSpelling spell(const Scatter& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  if (op.overhangs) return std::nullopt;
  return Spelling{"stablehlo.scatter",
                  formatted("scatter_dimension_numbers = #stablehlo.scatter<{}>{}",
                            addressing_text(op.addressing, scatter_keys), promises_text(op.addressing))};
}

inline MaybeSpelling spell(const Dot& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  Dims batch;
  Dims summed;
  Dims free;
  for (const int64_t label : op.result) {
    if (contains(op.lhs, label) && contains(op.rhs, label)) batch.push_back(label);
  }
  for (const int64_t label : joined(op.lhs, op.rhs)) {
    if (!contains(batch, label) && !contains(summed, label))
      (contains(op.result, label) ? free : summed).push_back(label);
  }
  if (op.result != joined(batch, free)) return std::nullopt;
  const auto in = [](const Dims& operand, const Dims& labels) {
    return list(mapped(labels, [&](int64_t label) { return index_of(operand, label); }));
  };
  return Spelling{
      "stablehlo.dot_general",
      formatted("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {}, rhs_batching_dimensions = {}, "
                "lhs_contracting_dimensions = {}, rhs_contracting_dimensions = {}>{}",
                in(op.lhs, batch), in(op.rhs, batch), in(op.lhs, summed), in(op.rhs, summed),
                precision_text(op.precision))};
}

inline MaybeSpelling spell(const Convolution& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  const auto roles = [](const Dims& order, std::string_view letters) {
    std::vector<std::string> names(order.size());
    for (std::size_t n = 0; n < order.size(); ++n)
      names[order[n]] = n < 2 ? std::string(1, letters[n]) : fmt::to_string(n - 2);
    return formatted("[{}]", separated(names, ", "));
  };
  return Spelling{
      "stablehlo.convolution",
      formatted("dimension_numbers = #stablehlo.conv<{}x{}->{}>, {}, lhs_dilation = {}, rhs_dilation = "
                "{}, feature_group_count = {} : i64, batch_group_count = {} : i64{}",
                roles(op.dims.input, "bf"), roles(op.dims.filter, "oi"), roles(op.dims.output, "bf"),
                window_text(op.window), array_text(op.window.base_dilation), array_text(op.window.window_dilation),
                op.feature_groups, op.batch_groups, precision_text(op.precision))};
}

inline MaybeSpelling spell(const Fft& op, const Signature& signature, MeshNames& /*meshes*/) {
  const TensorType& type = signature.operands[0];
  if (op.dim + 1 != type.rank()) return std::nullopt;
  return Spelling{"stablehlo.fft", formatted("fft_type = #stablehlo<fft_type {}>, fft_length = {}",
                                             op.inverse ? "IFFT" : "FFT", array_text({type.shape().back()}))};
}

inline MaybeSpelling spell(const Cholesky& /*op*/, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.cholesky", "lower = true"};
}

inline MaybeSpelling spell(const TriangularSolve& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{
      "stablehlo.triangular_solve",
      formatted("left_side = true, lower = true, unit_diagonal = {}, transpose_a = #stablehlo<transpose NO_TRANSPOSE>",
                op.unit_diagonal)};
}

/// XLA's names.
inline constexpr std::string_view reflectors_target = "Qr";
inline constexpr std::string_view reflector_product_target = "ProductOfElementaryHouseholderReflectors";

inline MaybeSpelling spell(const Reflectors& /*op*/, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.custom_call", "call_target_name = " + quote(reflectors_target)};
}

inline MaybeSpelling spell(const ReflectorProduct& /*op*/, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.custom_call", "call_target_name = " + quote(reflector_product_target)};
}

inline MaybeSpelling spell(const Reduce& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.reduce", "dimensions = " + array_text(op.dims)};
}

inline MaybeSpelling spell(const ReduceWindow& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{
      "stablehlo.reduce_window",
      formatted("window_dimensions = {}, {}, base_dilations = {}, window_dilations = {}", array_text(op.sizes),
                window_text(op.window), array_text(op.window.base_dilation), array_text(op.window.window_dilation))};
}

inline MaybeSpelling spell(const SelectAndScatter& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"stablehlo.select_and_scatter",
                  formatted("window_dimensions = {}, {}", array_text(op.sizes), window_text(op.window))};
}

inline MaybeSpelling spell(const Sort& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  if (op.keep) return std::nullopt;
  return Spelling{"stablehlo.sort", formatted("dimension = {} : i64, is_stable = true", op.dim)};
}

inline MaybeSpelling spell(const Constrain& op, const Signature& /*signature*/, MeshNames& meshes) {
  if (op.spread != Constrain::Spread::both)
    return Spelling{"sdy.propagation_barrier", formatted("allowed_direction = {} : i32", static_cast<int>(op.spread))};
  return Spelling{"sdy.sharding_constraint", meshes.attribute("sharding", op.constraint)};
}

inline MaybeSpelling spell(const ShardingGroup& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{"sdy.sharding_group", formatted("group_id = {} : i64", op.group)};
}

inline MaybeSpelling spell(const Relocate& op, const Signature& /*signature*/, MeshNames& /*meshes*/) {
  return Spelling{
      "stablehlo.custom_call",
      formatted(
          R"(call_target_name = "annotate_device_placement", has_side_effect = true, mhlo.frontend_attributes = {{_xla_buffer_placement = "{}"}})",
          op.kind)};
}

inline MaybeSpelling spell(const Manual& op, const Signature& /*signature*/, MeshNames& meshes) {
  if (op.in.empty() && op.out.empty()) return std::nullopt;
  const auto each = [&](const std::vector<ShardingConstraint>& all) {
    return formatted("#sdy.sharding_per_value<[{}]>",
                     separated(mapped(all, [&](const ShardingConstraint& one) { return meshes.sharding(one); }), ", "));
  };
  const std::string in = each(op.in);
  return Spelling{"sdy.manual_computation",
                  formatted("in_shardings = {}, out_shardings = {}, manual_axes = #sdy<manual_axes{}>", in,
                            each(op.out), braced_names(op.mesh, op.axes))};
}

inline MaybeSpelling spell(const Collective& op, const Signature& signature, MeshNames& /*meshes*/) {
  using enum Collective::Kind;
  Spelling spelling{formatted("stablehlo.{}", op.label()),
                    formatted("channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, {} = {}",
                              op.kind == collective_permute ? "source_target_pairs" : "replica_groups",
                              table_text(op.groups, op.groups.empty() ? 2 : op.groups[0].size()))};
  if (op.reduces() || op.kind == all_gather) spelling.attributes += ", use_global_device_ids";
  if (op.kind == all_gather) spelling.attributes += formatted(", all_gather_dim = {} : i64", op.concat_dim);
  if (op.kind == reduce_scatter) spelling.attributes += formatted(", scatter_dimension = {} : i64", op.split_dim);
  if (op.kind == all_to_all)
    spelling.attributes +=
        formatted(", split_dimension = {} : i64, concat_dimension = {} : i64, split_count = {} : i64", op.split_dim,
                  op.concat_dim, op.groups[0].size());
  if (op.reduces()) {
    spelling.region = formatted(
        R"( ({{ ^bb0(%a: {0}, %b: {0}): %c = "{1}"(%a, %b) : ({0}, {0}) -> {0} "stablehlo.return"(%c) : ({0}) -> () }}))",
        mlir_type(signature.operands[0].dtype()), info(combiner(op.reduction)).name);
  }
  return spelling;
}

}  // namespace tessera::detail

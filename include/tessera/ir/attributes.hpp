#pragma once

// The options that ops keep as they are given.

#include <map>

#include <tessera/core/layout.hpp>

namespace tessera {

/// How exact a product of f32 must be, as StableHLO's `precision_config` says it.
enum class Precision : std::uint8_t {
  unspecified,  ///< As its types say.
  fastest,      ///< StableHLO's DEFAULT, which JAX writes everywhere. It allows TF32 only under `gpu_tf32`.
  high,         ///< It allows TF32.
  highest,      ///< It never does.
};

/// A window that slides over some dimensions. Each list has one entry per dimension, or is empty for the default.
struct Window {
  Dims strides{};
  Dims low{};              ///< Padding before; negative amounts cut.
  Dims high{};             ///< Padding after.
  Dims base_dilation{};    ///< Spreads the input out.
  Dims window_dilation{};  ///< Spreads the window out.
};

/// Which dimensions of a convolution's arrays are which: batch, feature, then the spatial ones; for the filter output
/// feature, input feature, then the spatial ones. Empty lists mean NHWC and HWIO.
struct ConvolutionDims {
  Dims input{};
  Dims filter{};
  Dims output{};
};

struct CustomCallOptions {
  /// How it may be split, as an einsum over operands and results: `bh,bth->bh`. A dimension marked `_` stays whole, as
  /// does one whose letter no result has, unless `summed` lists it. Without a rule the call runs replicated.
  std::string rule{};
  std::string summed{};  ///< Letters along which the results of the tiles add up to the whole result.
  std::map<std::int64_t, std::int64_t> aliases{};    ///< From a result to the operand whose buffer it updates in place.
  std::map<std::int64_t, Layout> operand_layouts{};  ///< Row-major where not given.
  std::map<std::int64_t, Layout> result_layouts{};
  std::map<std::string, std::string> attributes{};  ///< Passed to the kernel as they are.
  std::int64_t scratch_bytes = 0;
  bool has_side_effect = false;  ///< It runs even if nothing uses its results.
};

}  // namespace tessera

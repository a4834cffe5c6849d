#include "cpu/weights/weights.hpp"

#include "cpu/mapping.hpp"
#include "cpu/weights/loops.hpp"
#include "cpu/weights/words.hpp"

namespace tessera::detail {
namespace {

using Form = StageLoop::Form;
using Kind = StageLoop::Kind;

constexpr int64_t least_weights = 2048;     ///< Fewer do not repay another stage for the first operand.
constexpr int64_t least_columns = 8;        ///< That use each element of the first operand.
constexpr int64_t vectors_in_long_sum = 4;  ///< A shorter one is not worth joining its lanes.

int64_t elements_of(const Stage& product, std::size_t operand) {
  return product.steps(product.loops_in(product.dependencies()[product.next[operand]]));
}

bool may_have_weights(const Stage& product) {
  const Dims own = without(parallel_loops(product, product.next[1]), parallel_loops(product, product.next[0]));
  return elements_of(product, 1) >= least_weights && product.steps(own) >= least_columns &&
         leading_load(product, product.next[1]) != always;
}

std::vector<Stage> quantized_stages(const Stage& product, const WeightContext& context) {
  const bool has_integers = is_integer(product.exprs[leading_load(product, product.next[1])].dtype);
  if (product.exprs[product.next[1]].dtype != f32 || !has_integers) return {};
  const Stage split = split_at_borders(product);
  const Dims selectors = selectors_of(split, context);
  if (!without(selectors, split.loops_of(Kind::reduced)).empty()) return {};
  const std::optional<Codes> codes = find_codes(split, selectors, context);
  return codes ? word_stages(*codes, context) : std::vector<Stage>{};
}

/// A vector has neighbouring terms of one sum.
std::vector<Stage> along_sum(Stage product, const Dims& run, const WeightContext& context) {
  std::vector<Stage> stages;
  const Expr* first = plain_load(product, product.next[0]);
  if (first == nullptr || dense_run(product, first->affine, run) != run ||
      product.stride(first->affine, run.back()) != 1)
    stages.push_back(
        store_first_operand(product, joined(other_dims(std::ssize(product.loops), run), run), context.temporary));
  return joined(std::move(stages), {flattened(product, run, Form::in_lanes)});
}

/// A vector has one term of neighbouring sums.
std::vector<Stage> across_columns(Stage product, const Dims& run, const WeightContext& context) {
  const std::vector<Stage> moves = redirect_results(product, run, context.temporary);
  return joined({flattened(product, run, Form::any)}, moves);
}

/// The vectors follow the weights through memory, whatever they are a function of.
std::vector<Stage> streamed_stages(const Stage& whole, const WeightContext& context) {
  const int64_t rows = block_of(whole).height;
  if (rows > most_streamed_rows || elements_of(whole, 1) <= elements_of(whole, 0)) return {};
  Stage product = split_at_borders(whole);
  const Dims selectors = selectors_of(product, context);
  const Dims shared = parallel_loops(product, product.next[0]);
  const Dims own_selectors = without(selectors, product.loops_of(Kind::reduced));
  if (own_selectors.size() > 1 || without(selectors, shared) != selectors) return {};
  for (const int64_t loop : selectors) product.loops[loop].form = Form::written_out;

  const Affine address = product.exprs[leading_load(product, product.next[1])].affine;
  const int64_t lanes = lanes_of(product.exprs[product.next[1]].dtype, context.traits);
  const auto contiguous_run = [&](const Dims& loops) {
    const Dims run = dense_run(product, address, without(loops, selectors));
    return !run.empty() && product.stride(address, run.back()) == 1 ? run : Dims{};
  };
  // Plain weights can also be broadcast to a vector of rows.
  const bool is_plain = product.exprs[product.next[1]].kind == Expr::Kind::load;
  const bool has_vector_of_rows =
      is_plain && rows >= lanes &&
      product.stride(product.stores[0].address, parallel_loops(product, product.next[1], false).back()) == 1;
  if (has_vector_of_rows) return {};

  if (const Dims run = contiguous_run(product.loops_of(Kind::reduced)); !run.empty()) {
    const bool is_long =
        product.steps(run) >= lanes && product.steps(product.loops_of(Kind::reduced)) >= vectors_in_long_sum * lanes;
    return is_long && own_selectors.empty() ? along_sum(product, run, context) : std::vector<Stage>{};
  }
  const Dims run = contiguous_run(without(product.loops_of(Kind::parallel), shared));
  const bool has_outer_sum = !without(product.loops_of(Kind::reduced), selectors).empty();
  return product.steps(run) >= lanes && has_outer_sum ? across_columns(product, run, context) : std::vector<Stage>{};
}

}  // namespace

std::vector<Stage> weight_stages(const Stage& product, const WeightContext& context) {
  const DType dtype = product.exprs[product.next[0]].dtype;
  const bool stores_sum = product.exprs[product.stores[0].value].kind == Expr::Kind::state;
  if (dtype == i1 || !stores_sum || product.loops_of(Kind::reduced).empty()) return {};

  std::array orders{product, product};
  std::swap(orders[1].next[0], orders[1].next[1]);
  if (elements_of(product, 0) > elements_of(product, 1)) std::swap(orders[0], orders[1]);
  for (const auto stages_of : {quantized_stages, streamed_stages}) {
    for (const Stage& order : orders) {
      std::vector<Stage> stages = may_have_weights(order) ? stages_of(order, context) : std::vector<Stage>{};
      if (!stages.empty()) return stages;
    }
  }
  return {};
}

}  // namespace tessera::detail

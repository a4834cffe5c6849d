// The mean of a running sweep becomes a reading by a factor for each row. For a plain softmax that is the total of the
// weights over itself: 1, or NaN where the softmax is. A kernel that has whole rows can see to that, which saves a
// pass.

#include "graph/rewriter.hpp"
#include "graph/views.hpp"
#include "sweep/formula.hpp"
#include "sweep/passes.hpp"

namespace tessera::detail {
namespace {

class MeanFinisher final : public Rewriter {
public:
  explicit MeanFinisher(const Graph& graph) : Rewriter(graph) {
    walk(graph.body, [&](const Node& node) {
      const auto* op = node.as<Sweep>();
      if (op == nullptr || !op->is_running) return;
      for (int64_t n = 0; n < std::ssize(op->sums); ++n) {
        const Node* scaling = op->sums[n].is_mean() ? scaling_of(node, n) : nullptr;
        if (scaling == nullptr) continue;
        scalings_.insert(scaling);
        finished_[&node].push_back(n);
      }
    });
  }

  bool has_found_any() const { return !scalings_.empty(); }

private:
  static bool applies(const Node* node, Fn fn) {
    return node != nullptr && node->is<Elementwise>() && node->as<Elementwise>()->fn == fn;
  }

  /// None unless the value is made by `fn`.
  Ids arguments_of(Id id, Fn fn) const {
    const Node* node = use_index().producer(id);
    return applies(node, fn) ? Ids(node->operands) : Ids{};
  }

  const Node* only_user(Id id) const {
    return use_index().uses(id) == 1 && !use_index().is_returned(id) ? use_index().users(id)[0] : nullptr;
  }

  bool is_splat_of(Id id, double number) const {
    const Node* node = use_index().producer(id);
    if (node != nullptr && node->is<View>() && node->as<View>()->map.reads.empty())
      return is_splat_of(node->operands[0], number);
    const auto* constant = use_index().made_by<Constant>(id);
    return constant != nullptr && constant->type.rank() == 0 &&
           to_double(constant->type.dtype(), constant->element(0)) == number;
  }

  bool is_shift_of(Id id, Id maximum) const {
    const double largest = largest_finite(source().types[maximum].dtype());
    const Ids upper = arguments_of(id, Fn::minimum);
    const Ids lower = upper.empty() ? Ids{} : arguments_of(upper[0], Fn::maximum);
    return !lower.empty() && lower[0] == maximum && is_splat_of(lower[1], -largest) && is_splat_of(upper[1], largest);
  }

  /// Whether it is the sum of each row's `exp(score - maximum)`, as `find_sweeps` writes that.
  bool is_total(Id id, const Node& sweep) const {
    const Ids factors = arguments_of(id, Fn::multiply);
    if (factors.empty() || factors[0] != sweep.results[1]) return false;
    const Ids exponent = arguments_of(factors[1], Fn::exp);
    const Ids terms = exponent.empty() ? Ids{} : arguments_of(exponent[0], Fn::subtract);
    return !terms.empty() && terms[1] == sweep.results[0] && is_shift_of(terms[0], sweep.results[0]);
  }

  /// The node that multiplies a mean by the total over itself, if nothing else uses the mean.
  const Node* scaling_of(const Node& sweep, int64_t sum) const {
    const Sweep& op = *sweep.as<Sweep>();
    Id mean = sweep.results[op.first_sum() + sum];
    if (applies(only_user(mean), Fn::convert)) mean = only_user(mean)->results[0];
    const Node* scaling = only_user(mean);
    if (!applies(scaling, Fn::multiply) || scaling->operands[0] != mean) return nullptr;

    const Node* spread = use_index().producer(scaling->operands[1]);
    if (spread == nullptr || !spread->is<View>()) return nullptr;
    const Ids quotient = arguments_of(spread->operands[0], Fn::divide);
    if (quotient.empty() || quotient[0] != quotient[1] || !is_total(quotient[0], sweep)) return nullptr;
    return keeps_rows(*spread, op.row_labels(), op.sums[sum].labels) ? scaling : nullptr;
  }

  /// Whether a view gives each element with the labels `to` the value of its own row.
  bool keeps_rows(const Node& view, const Dims& rows, const Dims& to) const {
    const IndexMap& map = view.as<View>()->map;
    const Dims& shape = source().types[view.operands[0]].shape();
    if (shape.size() != rows.size() || !only_rearranges(*view.as<View>(), shape)) return false;
    return std::ranges::all_of(sequence(std::ssize(rows)),
                               [&](int64_t d) { return shape[d] == 1 || to[map.reads[d].terms[0].dim] == rows[d]; });
  }

  Values rewrite(const Node& node, const Values& operands) override {
    if (scalings_.contains(&node)) return {operands[0]};
    if (!finished_.contains(&node)) return copy(node, operands);
    Sweep op = *node.as<Sweep>();
    for (const int64_t n : finished_.at(&node)) op.sums[n].needs_weights = true;
    return draft().add(op, operands);
  }

  std::set<const Node*> scalings_;
  std::map<const Node*, Dims> finished_;  ///< The sums of each sweep.
};

}  // namespace

std::optional<Graph> finish_softmax_means(const Graph& graph) {
  MeanFinisher finisher(graph);
  return finisher.has_found_any() ? std::optional(finisher.run()) : std::nullopt;
}

}  // namespace tessera::detail

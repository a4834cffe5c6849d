#include "sweep/readings.hpp"

namespace tessera::detail {
namespace {

constexpr int most_other_terms = 400;  ///< That come from no product. Any further value is an operand.

/// A matrix's vectors may have several dimensions. Their labels count down from `Sweep::features`, which is negative.
bool is_feature(int64_t label) { return label <= Sweep::features; }

Dims space_labels(const Labelling& labelling) {
  Dims labels = flattened(labelling);
  std::erase_if(labels, is_feature);
  return labels;
}

class ReadingFinder {
public:
  ReadingFinder(const ScoreSpace& space, const Graph& graph, const UseIndex& index)
      : space_(space), graph_(graph), index_(index), found_{{.columns = space.columns}, space.extents} {}

  std::optional<Readings> run(const std::set<const Node*>& ignored) {
    for (const Node* reader : space_.readers) {
      if (!ignored.contains(reader)) add_reader(*reader);
    }
    settle_rows();
    const bool fits =
        fits_ && std::ranges::all_of(found_.readings, [&](const Reading& any) { return is_sweepable(any); });
    return fits ? std::optional(std::move(found_)) : std::nullopt;
  }

private:
  Terms& terms() { return found_.all.terms; }
  const Dims& shape_of(Id id) const { return graph_.types[id].shape(); }
  bool has_all_columns(const Dims& labels) const { return without(space_.columns, labels).empty(); }

  int64_t add_leaf(const Leaf& leaf) {
    if (const int64_t known = index_of(found_.leaves, leaf); known >= 0) return known;
    found_.leaves.push_back(leaf);
    found_.all.labels.push_back(space_labels(leaf.labelling));
    return std::ssize(found_.leaves) - 1;
  }

  /// Looks through views and exact conversions, so that one matrix is one operand.
  int64_t add_matrix(Id id, const Labelling& labelling) {
    const Node* node = index_.producer(id);
    if (node == nullptr || node->operands.size() != 1) return add_leaf({id, labelling, Leaf::Role::matrix});
    const TensorType& source = graph_.types[node->operands[0]];
    const auto* function = node->as<Elementwise>();
    if (function != nullptr && function->fn == Fn::convert && is_narrow_float(source.dtype()) && function->to == f32)
      return add_matrix(node->operands[0], labelling);
    const auto* view = node->as<View>();
    if (view != nullptr && only_permutes(*view, source.shape()))
      return add_matrix(node->operands[0], labelling_of_source(*view, labelling));
    return add_leaf({id, labelling, Leaf::Role::matrix});
  }

  /// The labelling of a Dot's operand, from those of its labels that are `known`. The others become features.
  Labelling labelling_in(const Node& dot, std::size_t operand, std::map<int64_t, Dims>& known) const {
    const Dot& op = *dot.as<Dot>();
    const Dims& own = operand == 0 ? op.lhs : op.rhs;
    int64_t feature = Sweep::features;
    for (const int64_t label : joined(op.result, own)) {
      const int64_t dim = index_of(own, label);
      if (dim < 0 || known.contains(label)) continue;
      known[label] = shape_of(dot.operands[operand])[dim] == 1 ? Dims{} : Dims{feature--};
    }
    return mapped(own, [&](int64_t label) { return known.at(label); });
  }

  static std::map<int64_t, Dims> by_label(const Dims& labels, const Labelling& labelling) {
    std::map<int64_t, Dims> known;
    for (std::size_t d = 0; d < labels.size(); ++d) known[labels[d]] = labelling[d];
    return known;
  }

  int64_t add_product(const Node& node, const Labelling& labelling) {
    const Dot& op = *node.as<Dot>();
    std::map<int64_t, Dims> known = by_label(op.result, labelling);
    Dims sides;
    for (const std::size_t n : {0, 1}) sides.push_back(add_matrix(node.operands[n], labelling_in(node, n, known)));
    if (found_.all.has_columns(found_.all.labels[sides[0]])) std::swap(sides[0], sides[1]);
    fits_ = fits_ && !found_.all.has_columns(found_.all.labels[sides[0]]);
    fits_ = fits_ && (op.dtype == f32 || op.dtype == f64 || op.dtype == i32);
    return add_term(terms(), {Term::Kind::product, op.dtype, sides});
  }

  /// An operand, without the labels along which it is only repeated.
  int64_t add_element(Id id, Labelling labelling) {
    const auto* iota = index_.made_by<Iota>(id);
    const auto* view = index_.made_by<View>(id);
    for (int64_t d = 0; d < std::ssize(labelling); ++d) {
      const auto moves = [&](const DimRead& read) { return contains(mapped(read.terms, &DimRead::Term::dim), d); };
      if ((iota != nullptr && iota->dim != d) || (view != nullptr && std::ranges::none_of(view->map.reads, moves)))
        labelling[d].clear();
    }
    return add_term(terms(), {Term::Kind::operand, graph_.types[id].dtype(), {add_leaf({id, labelling})}});
  }

  int64_t make_term(Id id, const Labelling& labelling) {
    const Node* node = index_.producer(id);
    const bool is_member = space_.members.contains(id);
    if (node == nullptr || (!is_member && ++other_terms_ > most_other_terms)) return add_element(id, labelling);
    const TensorType& type = graph_.types[id];
    const auto inner = [&](const Labelling& of_source) { return term_of(node->operands[0], of_source); };

    if (node->is<Dot>() && is_member) return add_product(*node, labelling);
    if (node->is<Constrain>() && is_member) return inner(labelling);
    if (node->is<Constant>() && type.rank() == 0)
      return add_term(terms(), {.dtype = type.dtype(), .bits = node->as<Constant>()->element(0)});
    if (const auto* view = node->as<View>(); view != nullptr && only_rearranges(*view, shape_of(node->operands[0])))
      return inner(labelling_of_source(*view, labelling));
    if (node->is<Reshape>()) {
      const auto source = relabelled(flattened(labelling), space_.extents, shape_of(node->operands[0]));
      if (source) return inner(*source);
    }
    const auto* function = node->as<Elementwise>();
    if (function == nullptr || !found_.all.has_columns(flattened(labelling))) return add_element(id, labelling);
    const Dims arguments = mapped(node->operands, [&](Id any) { return term_of(any, labelling); });
    return add_term(terms(), {Term::Kind::apply, type.dtype(), arguments, function->fn});
  }

  int64_t term_of(Id id, const Labelling& labelling) {
    const std::pair key(id, labelling);
    if (!known_terms_.contains(key)) known_terms_[key] = make_term(id, labelling);
    return known_terms_.at(key);
  }

  void read_by_reduction(Reading& reading, const Labelling& labelling) {
    const Node& node = *reading.node;
    const std::optional<Reduction> kind = graph_.reduction_of(node.regions[0]);
    fits_ = fits_ && (kind == Reduction::sum || kind == Reduction::max);
    if (kind == Reduction::max) reading.kind = Reading::Kind::maximum;
    reading.labels = flattened(pick(labelling, other_dims(std::ssize(labelling), node.as<Reduce>()->dims)));
  }

  void read_by_product(Reading& reading, std::size_t operand, const Labelling& labelling) {
    const Node& node = *reading.node;
    const Dot& op = *node.as<Dot>();
    std::map<int64_t, Dims> known = by_label(operand == 0 ? op.lhs : op.rhs, labelling);
    reading.values = add_matrix(node.operands[1 - operand], labelling_in(node, 1 - operand, known));
    // The features become one dimension, so they must stand together.
    for (const int64_t label : flattened(mapped(op.result, [&](int64_t any) { return known.at(any); }))) {
      if (label >= Sweep::features) reading.labels.push_back(label);
      else fits_ = fits_ && reading.labels.back() == Sweep::features;
    }
    if (!contains(reading.labels, Sweep::features)) reading.labels.push_back(Sweep::features);
  }

  void read_by_gather(Reading& reading, const Labelling& labelling) {
    const Node& node = *reading.node;
    const Gather& op = *node.as<Gather>();
    const Addressing& addressing = op.addressing;
    Labelling result(op.shape.size());
    for (int64_t d = 0; d < std::ssize(labelling); ++d) {
      const bool is_aligned = addressing.is_aligned(d, shape_of(node.operands[0]), op.shape);
      if (is_aligned) result[addressing.along[d]] = labelling[d];
      else fits_ = fits_ && (labelling[d].empty() || addressing.indexed == Dims{d});
    }
    reading.kind = Reading::Kind::pick;
    reading.labels = flattened(result);
    const Leaf choices{node.operands[1], joined(pick(result, addressing.batch), {Dims{}}), Leaf::Role::choices};
    const Leaf positions{node.operands[1], {space_.columns}, Leaf::Role::positions};
    const auto index = [&](const Leaf& leaf) {
      return add_term(terms(), {Term::Kind::operand, i64, {add_leaf(leaf)}});
    };
    reading.is_picked = add_function(terms(), Fn::eq, {index(positions), index(choices)});
    fits_ = fits_ && !op.fill && space_.columns.size() == 1 &&
            flattened(pick(labelling, addressing.indexed)) == space_.columns;
    fits_ = fits_ && product(op.shape) == product(pick(space_.extents, reading.labels));
  }

  void add_reader(const Node& node) {
    const std::optional<std::size_t> operand = space_.member_operand(node);
    const bool is_known = node.is<Dot>() || (node.is<Reduce, Gather>() && operand == 0);
    fits_ = fits_ && operand && is_known && is_float(graph_.types[node.results[0]].dtype());
    if (!fits_) return;
    const Labelling& labelling = space_.members.at(node.operands[*operand]);
    Reading reading{.node = &node, .term = term_of(node.operands[*operand], labelling)};
    if (node.is<Reduce>()) read_by_reduction(reading, labelling);
    else if (node.is<Dot>()) read_by_product(reading, *operand, labelling);
    else read_by_gather(reading, labelling);
    if (graph_.types[node.results[0]].dtype() == f64) found_.dtype = f64;
    found_.readings.push_back(std::move(reading));
  }

  /// The rows are the labels that no matrix of the columns has. The longest is the major one, since masks go by it.
  void settle_rows() {
    Sweep& all = found_.all;
    all.rows = without(sequence(std::ssize(space_.extents)), all.columns);
    for (std::size_t n = 0; n < all.labels.size(); ++n) {
      if (found_.leaves[n].is_matrix() && all.has_columns(all.labels[n])) all.rows = without(all.rows, all.labels[n]);
    }
    std::ranges::stable_sort(all.rows, std::greater(), [&](int64_t label) { return space_.extents[label]; });
  }

  bool is_sweepable(const Reading& reading) const {
    const Sweep& all = found_.all;
    const bool has_column_values = reading.values && all.has_columns(all.labels[*reading.values]);
    if (!all.has_columns(reading.labels)) return !reading.values || has_column_values;
    return reading.kind == Reading::Kind::sum && has_all_columns(reading.labels) && !all.has_rows(reading.labels) &&
           !has_column_values;
  }

  const ScoreSpace& space_;
  const Graph& graph_;
  const UseIndex& index_;
  Readings found_;
  std::map<std::pair<Id, Labelling>, int64_t> known_terms_;
  int other_terms_ = 0;
  bool fits_ = true;
};

}  // namespace

bool Readings::has_columns(int64_t term) const {
  return std::ranges::any_of(operands_under(all.terms, {term}),
                             [&](int64_t n) { return all.has_columns(all.labels[n]); });
}

std::optional<Readings> find_readings(const ScoreSpace& space, const Graph& graph, const UseIndex& index,
                                      const std::set<const Node*>& ignored) {
  return ReadingFinder(space, graph, index).run(ignored);
}

Value operand_for(const Leaf& leaf, const Value& x, const Readings& readings) {
  const Dims shape = pick(readings.extents, space_labels(leaf.labelling));
  if (leaf.role == Leaf::Role::positions) return x.builder().iota({i64, shape});
  if (leaf.role == Leaf::Role::choices)
    return reshape(clamp(as_index(x), 0, readings.extents[readings.all.columns[0]] - 1), shape);
  if (!leaf.is_matrix() && x.draft().definition<Iota>(x).first != nullptr)
    return reshape(x.builder().iota({x.dtype(), {product(shape)}}), shape);

  Dims limits = x.shape();
  Dims order = sequence(x.rank());
  for (const int64_t d : order) {
    if (leaf.labelling[d].empty()) limits[d] = 1;
  }
  const auto place = [&](int64_t d) {
    return leaf.labelling[d].empty() ? 0 : std::max<int64_t>(-leaf.labelling[d][0], 0);
  };
  std::ranges::stable_sort(order, std::less(), place);
  const Value ordered = transpose(slice(x, Dims(limits.size(), 0), limits), order);
  return reshape(ordered, leaf.is_matrix() ? joined(shape, {product(limits) / product(shape)}) : shape);
}

}  // namespace tessera::detail

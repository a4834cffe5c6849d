#include "sweep/recipes.hpp"

namespace tessera::detail {
namespace {

/// A weighted sum that only a gradient needs saves one product in ten. For more rows, that is not worth its memory.
constexpr int64_t most_projected_rows = int64_t{1} << 20;

/// A term as a product, apart from its roundings.
struct Factorisation {
  Dims factors;
  Dims divisors;
  Dims gates;
  std::vector<RowFactor> row_factors;  ///< Those that do not change along a row are only here.
};

class RecipeFinder {
public:
  RecipeFinder(Readings& readings, const UseIndex& index)
      : readings_(readings),
        index_(index),
        terms_(readings.all.terms),
        dtype_(readings.dtype),
        weight_(add_term(terms_, {Term::Kind::weight, dtype_})) {}

  std::vector<Recipe> run() {
    for (const Reading& reading : readings_.readings) {
      if (reading.kind == Reading::Kind::maximum) maximised_.push_back(unwidened(reading.term));
    }
    for (const Reading& reading : readings_.readings) recipes_.push_back(recipe_for(reading));
    return recipes_;
  }

private:
  bool is(int64_t term, Fn fn) const { return terms_[term].kind == Term::Kind::apply && terms_[term].fn == fn; }
  int64_t argument(int64_t term, std::size_t n) const { return terms_[term].arguments[n]; }
  bool is_rounding(int64_t term) const {
    return is(term, Fn::convert) && is_float(terms_[term].dtype) && is_float(terms_[argument(term, 0)].dtype);
  }
  bool is_zero(int64_t term) const { return terms_[term].kind == Term::Kind::constant && terms_[term].bits == 0; }
  int64_t wide(int64_t term) { return add_conversion(terms_, term, dtype_); }

  int64_t unwidened(int64_t term) const {
    const bool widens = is_rounding(term) && bit_width(terms_[term].dtype) > bit_width(terms_[argument(term, 0)].dtype);
    return widens ? unwidened(argument(term, 0)) : term;
  }

  /// The last exponential that goes into a term and comes from a product.
  std::optional<int64_t> exponential_in(int64_t root) const {
    const std::vector<bool> needed = terms_under(terms_, {root});
    for (int64_t n = root; n >= 0; --n) {
      if (needed[n] && is(n, Fn::exp) && involves(terms_, n, Term::Kind::product)) return n;
    }
    return std::nullopt;
  }

  /// The term of which the program takes the maximum, if `term` is that less some `shifts`.
  std::optional<int64_t> score_under(int64_t term, Dims& shifts) const {
    if (contains(maximised_, unwidened(term))) return unwidened(term);
    if (is_rounding(term)) return score_under(argument(term, 0), shifts);
    if (!is(term, Fn::subtract) || readings_.has_columns(argument(term, 1))) return std::nullopt;
    shifts.insert(shifts.begin(), argument(term, 1));
    return score_under(argument(term, 0), shifts);
  }

  /// Whether the maximum of `score` goes into `shift`. Any other shift may lie so far below it that the weights which
  /// matter would vanish in a running sweep.
  bool follows_maximum(int64_t shift, int64_t score) const {
    constexpr std::size_t most_values = 64;
    Ids values = mapped(operands_under(terms_, {shift}), [&](int64_t n) { return readings_.leaves[n].id; });
    for (std::size_t n = 0; n < std::min(values.size(), most_values); ++n) {
      const Node* node = index_.producer(values[n]);
      const auto reading = std::ranges::find(readings_.readings, node, &Reading::node);
      if (reading == readings_.readings.end()) {
        if (node != nullptr && !node->is<Dot>()) std::ranges::copy(node->operands, std::back_inserter(values));
      } else if (reading->kind == Reading::Kind::maximum && unwidened(reading->term) == score) {
        return true;
      }
    }
    return false;
  }

  void add_factor(int64_t term, Fn fn, bool is_gated, Factorisation& found) const {
    if (!readings_.has_columns(term)) found.row_factors.push_back({term, fn, is_gated});
    else (fn == Fn::divide ? found.divisors : found.factors).push_back(term);
  }

  void factorise(int64_t term, bool is_gated, Factorisation& found) {
    constexpr std::size_t most_factors = 64;  // Repeated squaring would double them each time.
    const bool goes_on =
        readings_.has_columns(term) && found.factors.size() < most_factors && is_float(terms_[term].dtype);
    const Dims arguments = terms_[term].arguments;
    if (goes_on && is_rounding(term)) return factorise(arguments[0], is_gated, found);
    if (goes_on && is(term, Fn::multiply)) {
      factorise(arguments[0], is_gated, found);
      factorise(arguments[1], is_gated, found);
    } else if (goes_on && is(term, Fn::divide)) {
      factorise(arguments[0], is_gated, found);
      add_factor(arguments[1], Fn::divide, is_gated, found);
    } else if (goes_on && is(term, Fn::negate)) {
      factorise(arguments[0], is_gated, found);
      add_factor(add_number(terms_, dtype_, -1), Fn::multiply, is_gated, found);
    } else if (goes_on && is(term, Fn::select) && (is_zero(arguments[1]) || is_zero(arguments[2]))) {
      const bool is_inverted = is_zero(arguments[1]);
      found.gates.push_back(is_inverted ? add_function(terms_, Fn::bit_not, {arguments[0]}) : arguments[0]);
      factorise(arguments[is_inverted ? 2 : 1], /*is_gated=*/true, found);
    } else {
      add_factor(term, Fn::multiply, is_gated, found);
    }
  }

  int64_t gated(int64_t term, Dims gates) {
    std::ranges::sort(gates);
    for (const int64_t gate : gates)
      term = add_function(terms_, Fn::select, {gate, term, add_number(terms_, dtype_, 0)});
    return term;
  }

  /// The weight times them, in one order however the program had them.
  int64_t weighted(Factorisation parts) {
    std::ranges::sort(parts.factors);
    std::ranges::sort(parts.divisors);
    int64_t term = weight_;
    for (const int64_t factor : parts.factors) term = add_function(terms_, Fn::multiply, {term, wide(factor)});
    for (const int64_t divisor : parts.divisors) term = add_function(terms_, Fn::divide, {term, wide(divisor)});
    return gated(term, parts.gates);
  }

  /// A result that is only ever rounded is rounded by the sweep, which halves its memory.
  DType result_type(const Node& node) const {
    std::set<DType> types;
    for (const Node* user : index_.users(node.results[0])) {
      const auto* function = user->as<Elementwise>();
      types.insert(function != nullptr && function->fn == Fn::convert ? function->to : dtype_);
    }
    const bool is_returned = index_.is_returned(node.results[0]);
    return !is_returned && types.size() == 1 && is_narrow_float(*types.begin()) ? *types.begin() : dtype_;
  }

  /// Whether a value only ever goes into ones of 16 bits, perhaps moved about or scaled.
  bool is_only_rounded(Id id, int steps_left = 4) const {
    const auto rounds = [&](const Node* user) {
      const auto* function = user->as<Elementwise>();
      if (function != nullptr && function->fn == Fn::convert) return is_narrow_float(function->to);
      const bool scales = function != nullptr && (function->fn == Fn::multiply || function->fn == Fn::divide);
      return (scales || user->is<View, Reshape, Constrain>()) && is_only_rounded(user->results[0], steps_left - 1);
    };
    return steps_left > 0 && !index_.is_returned(id) && std::ranges::all_of(index_.users(id), rounds);
  }

  /// It keeps the labels of the batch and of the other side that the reading sums over, in front.
  Sweep::Sum sum_for(const Reading& reading, int64_t term) const {
    const Sweep& all = readings_.all;
    const Dims& summed = all.has_columns(reading.labels) ? all.rows : all.columns;
    const Dims left = without(other_dims(all.label_count(), summed), reading.labels);
    return {.term = term,
            .values = reading.values,
            .labels = joined(left, reading.labels),
            .dtype = left.empty() ? result_type(*reading.node) : dtype_,
            .is_rough =
                is_narrow_float(terms_[unwidened(reading.term)].dtype) || is_only_rounded(reading.node->results[0])};
  }

  /// The narrow type that the formula rounds a term to, if any.
  DType rounded_type(int64_t term) const {
    const auto rounds = [&](const Term& any) {
      return any.kind == Term::Kind::apply && any.fn == Fn::convert && any.arguments[0] == term &&
             is_narrow_float(any.dtype);
    };
    const auto found = std::ranges::find_if(terms_, rounds);
    return found == terms_.end() ? dtype_ : found->dtype;
  }

  /// A gradient sums the weights times the products of a row `g` with each column `v`. That is the product of `g` with
  /// the weighted sum of the columns, which the forward pass mostly has.
  std::optional<Recipe> projected(Recipe recipe, Factorisation parts, int64_t product) {
    parts.factors.erase(std::ranges::find(parts.factors, product));
    recipe.scaling.value().projection = argument(product, 0);
    recipe.sum = {.term = weighted(parts),
                  .values = argument(product, 1),
                  .labels = joined(readings_.all.row_labels(), {Sweep::features}),
                  .dtype = rounded_type(product),
                  .kind = Sweep::Sum::Kind::mean,
                  .is_rough = is_narrow_float(rounded_type(product))};
    for (const Recipe& earlier : recipes_) {
      if (earlier.key != recipe.key || !earlier.sum || !is_same_sum(readings_.all, *earlier.sum, *recipe.sum)) continue;
      recipe.sum = earlier.sum;
      return recipe;
    }
    const int64_t rows = detail::product(pick(readings_.extents, readings_.all.row_labels()));
    return rows <= most_projected_rows ? std::optional(recipe) : std::nullopt;
  }

  /// Nothing unless it sums over the columns what is linear in the weights of a softmax.
  std::optional<Recipe> running_recipe(const Reading& reading) {
    const std::optional<int64_t> exponential = exponential_in(reading.term);
    if (!exponential || readings_.all.has_columns(reading.labels)) return std::nullopt;
    Scaling scaling;
    const std::optional<int64_t> score = score_under(argument(*exponential, 0), scaling.shifts);
    if (!score || scaling.shifts.empty() || !follows_maximum(scaling.shifts[0], *score)) return std::nullopt;
    Factorisation parts;
    factorise(reading.term, /*is_gated=*/false, parts);
    if (std::erase(parts.factors, *exponential) != 1) return std::nullopt;
    scaling.factors = parts.row_factors;

    Recipe recipe{.key = {wide(*score), true}, .scaling = scaling};
    if (!parts.gates.empty()) {
      const int64_t ones = gated(add_number(terms_, dtype_, 1), parts.gates);
      recipe.count = {
          .term = ones, .labels = readings_.all.row_labels(), .dtype = dtype_, .kind = Sweep::Sum::Kind::count};
    }
    Dims from_products = joined(joined(parts.factors, parts.divisors), parts.gates);
    std::erase_if(from_products, [&](int64_t term) { return !involves(terms_, term, Term::Kind::product); });
    if (from_products.empty()) {
      Sweep::Sum sum = sum_for(reading, weighted(parts));
      sum.kind = Sweep::Sum::Kind::mean;
      if (sum.term != weight_ || sum.values) recipe.sum = sum;
      return recipe;
    }
    const int64_t product = from_products[0];
    const bool is_projection = from_products.size() == 1 && terms_[product].kind == Term::Kind::product &&
                               contains(parts.factors, product) && !reading.values;
    return is_projection ? projected(recipe, parts, product) : std::nullopt;
  }

  /// Takes the term as it is. Its exponential is the weight, so that masks can be found from that.
  Recipe plain_recipe(const Reading& reading, int64_t term) {
    const std::optional<int64_t> exponential = exponential_in(term);
    if (!exponential) return {{add_number(terms_, dtype_, 0)}, sum_for(reading, wide(term))};
    const int64_t weight = add_conversion(terms_, weight_, terms_[*exponential].dtype);
    const int64_t summed = wide(add_substitution(terms_, term, *exponential, weight));
    return {{wide(argument(*exponential, 0))}, sum_for(reading, summed)};
  }

  /// A column is picked by a sum of it and zeros.
  Recipe picking_recipe(const Reading& reading) {
    Dims shifts;
    const std::optional<int64_t> score = score_under(reading.term, shifts);
    const int64_t zero = add_number(terms_, dtype_, 0);
    const int64_t term =
        add_function(terms_, Fn::select, {reading.is_picked, wide(score.value_or(reading.term)), zero});
    if (!score) return plain_recipe(reading, term);
    Sweep::Sum sum = sum_for(reading, term);
    sum.dtype = dtype_;
    return {{wide(*score), true}, sum, Scaling{.shifts = shifts}};
  }

  Recipe recipe_for(const Reading& reading) {
    if (reading.kind == Reading::Kind::maximum) return {{wide(unwidened(reading.term)), true}};
    if (reading.kind == Reading::Kind::pick) return picking_recipe(reading);
    const std::optional<Recipe> running = running_recipe(reading);
    return running ? *running : plain_recipe(reading, reading.term);
  }

  Readings& readings_;
  const UseIndex& index_;
  Terms& terms_;
  DType dtype_;
  int64_t weight_;
  Dims maximised_;  ///< The terms whose maxima are read.
  std::vector<Recipe> recipes_;
};

}  // namespace

bool is_same_sum(const Sweep& op, const Sweep::Sum& a, const Sweep::Sum& b) {
  return a.term == b.term && a.values == b.values && a.kind == b.kind && op.is_crosswise(a) == op.is_crosswise(b);
}

std::vector<Recipe> find_recipes(Readings& readings, const UseIndex& index) {
  return RecipeFinder(readings, index).run();
}

}  // namespace tessera::detail

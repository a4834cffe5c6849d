#include "sweep/check.hpp"

#include "sweep/formula.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_terms = 8192;

class SweepChecker {
public:
  SweepChecker(const Sweep& op, const Types& operands) : op_(op), operands_(operands) {}

  void run() const {
    expect(!op_.plan, "it has been planned for a processor");
    check_labels();
    expect(op_.terms.size() <= most_terms && is_term(op_.score), "it has no score, or too many terms");
    expect(op_.dtype() == f32 || op_.dtype() == f64, "its score is neither f32 nor f64");
    for (int64_t n = 0; n < std::ssize(op_.terms); ++n) check(op_.terms[n], n);
    expect(!involves(op_.terms, op_.score, Term::Kind::weight), "its score depends on its weight");
    for (const Sweep::Sum& sum : op_.sums) check(sum);

    const auto has_product = [&](int64_t term) { return involves(op_.terms, term, Term::Kind::product); };
    const bool sums_products = !op_.sums.empty() && std::ranges::all_of(op_.sums, has_product, &Sweep::Sum::term);
    expect(has_product(op_.score) ? op_.is_running || !op_.sums.empty() : !op_.is_running && sums_products,
           "it sums no product");
  }

private:
  static void expect(bool holds, std::string_view fault) { require(holds, "a sweep is not valid: {}", fault); }

  bool is_term(int64_t n) const { return n >= 0 && n < std::ssize(op_.terms); }
  bool is_operand(int64_t n, bool is_matrix) const {
    return n >= 0 && n < std::ssize(operands_) &&
           operands_[n].rank() == std::ssize(op_.labels[n]) + (is_matrix ? 1 : 0);
  }
  bool is_of_rows(int64_t n) const { return is_operand(n, true) && !op_.has_columns(op_.labels[n]); }
  bool is_of_columns(int64_t n) const {
    return is_operand(n, true) && !op_.has_rows(op_.labels[n]) && has_all(op_.labels[n], op_.columns);
  }
  static bool has_all(const Dims& labels, const Dims& wanted) { return without(wanted, labels).empty(); }

  void check_labels() const {
    expect(op_.labels.size() == operands_.size(), "its labels do not fit its operands");
    for (int64_t n = 0; n < std::ssize(operands_); ++n) {
      expect(are_distinct_dims(op_.labels[n], limits::rank) && (is_operand(n, false) || is_operand(n, true)),
             "its labels do not fit its operands");
      expect(operands_[n].elements() > 0, "an operand is empty");
    }
    const Dims extents = op_.extents(operands_);
    for (std::size_t n = 0; n < operands_.size(); ++n)
      expect(pick(extents, op_.labels[n]) == pick(operands_[n].shape(), sequence(std::ssize(op_.labels[n]))),
             "a label has two extents");
    expect(std::accumulate(extents.begin(), extents.end(), int64_t{1}, checked_product) > 0, "it is empty");
    expect(!op_.columns.empty() && are_distinct_dims(joined(op_.rows, op_.columns), op_.label_count()),
           "its rows and columns are not distinct labels");
  }

  void check(const Term& term, int64_t number) const {
    const Dims& arguments = term.arguments;
    expect(term.kind <= Term::Kind::apply && is_known(term.dtype) && term.bits <= all_ones(term.dtype),
           "a term is of no known kind");
    switch (term.kind) {
      case Term::Kind::constant: return expect(arguments.empty(), "a constant has arguments");
      case Term::Kind::weight:
        return expect(term == Term{Term::Kind::weight, op_.dtype()} && index_of(op_.terms, term) == number,
                      "its weight is not one of the score's type");
      case Term::Kind::operand:
        return expect(
            arguments.size() == 1 && is_operand(arguments[0], false) && operands_[arguments[0]].dtype() == term.dtype,
            "a term does not fit its operand");
      case Term::Kind::product: return check_product(term);
      case Term::Kind::apply:
        expect(std::ranges::all_of(arguments, [&](int64_t n) { return n >= 0 && n < number; }),
               "a term is used before it is defined");
        const Signature signature{mapped(arguments, [&](int64_t n) { return TensorType(op_.terms[n].dtype); })};
        return expect(Elementwise{term.fn, term.dtype}.infer(signature)[0].dtype() == term.dtype,
                      "a function's result has another type than it says");
    }
  }

  void check_product(const Term& term) const {
    const Dims& sides = term.arguments;
    expect(sides.size() == 2 && is_of_rows(sides[0]) && is_of_columns(sides[1]),
           "a product is not one of rows with columns");
    expect(has_all(joined(op_.labels[sides[0]], op_.labels[sides[1]]), sequence(op_.label_count())),
           "a product lacks a label");
    expect(operands_[sides[0]].shape().back() == operands_[sides[1]].shape().back(),
           "the vectors of a product differ in length");
    expect(term.dtype == f32 || term.dtype == f64 || term.dtype == i32,
           "a product is of another type than f32, f64 and i32");
  }

  void check(const Sweep::Sum& sum) const {
    const bool is_crosswise = op_.is_crosswise(sum);
    expect(is_term(sum.term) && op_.terms[sum.term].dtype == op_.dtype() && is_known(sum.dtype) && is_float(sum.dtype),
           "a sum is not of the score's type");
    expect(op_.is_running ? !is_crosswise && sum.kind <= Sweep::Sum::Kind::count : sum.kind == Sweep::Sum::Kind::plain,
           "a sum does not fit the kind of sweep");
    expect(!sum.values || (is_crosswise ? is_of_rows(*sum.values) : is_of_columns(*sum.values)),
           "a sum does not fit its values");
    Dims wanted = other_dims(op_.label_count(), is_crosswise ? op_.rows : op_.columns);
    if (sum.values) wanted.push_back(Sweep::features);
    expect(std::ranges::is_permutation(sum.labels, wanted), "a sum has other labels than it keeps");
  }

  const Sweep& op_;
  const Types& operands_;
};

}  // namespace

void check_sweep(const Sweep& op, const Types& operands) { SweepChecker(op, operands).run(); }

}  // namespace tessera::detail

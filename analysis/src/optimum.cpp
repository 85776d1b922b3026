// The search for a linear model's optimum. It is the only source that includes Eigen.
//
// Weights are a matrix W with a column for each output, whose last row is the bias; so an example x
// ends in a 1. With shares sᵢ that sum to 1, the Hessian takes V to Σ sᵢ·xᵢ·(Aᵢ·Vᵀ·xᵢ)ᵀ + λV, where
// Aᵢ is 1 for least squares and diag(pᵢ) - pᵢ·pᵢᵀ for softmax. It is never formed: for MNIST it
// would have 62 million elements. Products with the examples run on the CPU back end, whose kernels
// suit the machine where Eigen's are fixed when it is compiled.
//
// Rounding errors are relative to the greatest feature, so the search works on features of like
// size: it takes D·x for x and U = D⁻¹·W for W, where D is diagonal and holds powers of two. The
// regulariser's λ becomes the diagonal matrix R = λD². Only results are given in terms of W.
#include "halp/analysis/optimum.hpp"

#include <Eigen/Cholesky>
#include <cmath>

#include "exact/dependence.hpp"
#include "exact_objective.hpp"
#include "optimum/examples.hpp"

namespace halp {
namespace {

using namespace dense;

constexpr double epsilon = std::numeric_limits<double>::epsilon();

Matrix join(std::span<const double> weight, std::span<const double> bias) {
  const Index outputs = index(bias.size());
  const Index features = index(weight.size()) / outputs;
  Matrix w(features + 1, outputs);
  w.topRows(features) = View(weight.data(), features, outputs);
  w.bottomRows(1) = View(bias.data(), 1, outputs);
  return w;
}

/// `v` without its part in the flat directions.
Matrix project(const Optimum& optimum, Matrix v) {
  if (optimum.flat_across_outputs) v.colwise() -= Vector(v.rowwise().mean());
  return without(View(optimum.unseen.data(), v.rows(), index(optimum.unseen.size()) / v.rows()), v);
}

/// Counts the work, and ends the search when that is more than is allowed.
struct Allowance {
  struct Spent {};

  bool affords(double seconds) const { return spent + seconds <= limit; }
  void require(double seconds) const {
    if (!affords(seconds)) throw Spent();
  }
  void spend(double seconds) {
    require(seconds);
    spent += seconds;
    run.progress(seconds);
  }

  const AuditedRun& run;
  double limit;
  double spent = 0;
};

/// The objective at some weights, in fp64.
struct Point {
  Matrix u;
  double loss = 0;
  Matrix gradient;
  Matrix p;              // Softmax's probabilities, a column for each example.
  double curvature = 1;  // The mean of the eigenvalues of the Aᵢ, softmax's zero apart.
  /// The least by which an example's own class leads the others.
  double margin = std::numeric_limits<double>::infinity();
};

/// The seconds of each kind of work, as ExactCost counts.
struct Prices {
  Prices(const AuditedRun& run, const Matrix& w)
      : exact_gradient(evaluation_cost(run, run.sum.batches()).seconds) {
    const auto n = static_cast<double>(count_examples(run.sum.batches()));
    const auto d = static_cast<double>(w.rows());
    const auto c = static_cast<double>(w.cols());
    set_up = 1e-9 * (n * d * (10 + 0.04 * d) + 2 * d * d * d);
    null_space = 1e-9 * (10 * n * d + 5 * d * d * d);
    factorization = 1e-9 * 0.05 * d * d * d;
    product = 1e-9 * (n * (d * (1 + 0.07 * c) + 15 * c) + 0.5 * d * d * c) + 2e-4;
  }

  double exact_gradient;
  double set_up;
  double null_space;
  double factorization;
  double product;  // With the Hessian; and a gradient in fp64 takes as long.
};

class Search {
 public:
  Search(Allowance& allowance, const Prices& prices, bool softmax, const Matrix& like)
      : allowance_(allowance),
        prices_(prices),
        softmax_(softmax),
        lambda_(allowance.run.options.penalty()),
        examples_(allowance.run, like.rows()),
        scales_(examples_.scales()),
        ridge_((lambda_ * scales_).cwiseProduct(scales_)),
        gram_(examples_.gram()),
        unseen_(like.rows(), 0) {}

  Optimum run(const Matrix& start) {
    const bool separable = softmax_ && lambda_ == 0;
    if (separable && lacks_a_class(start.cols())) return {Optimum::Search::none};
    if (!find_spectrum()) return {Optimum::Search::unresolved};
    result_.flat_across_outputs = separable;
    result_.flat_directions = count(start.size() - (start.rows() - unseen_.cols()) *
                                                       (start.cols() - (separable ? 1 : 0)));

    Point point = at(Matrix::Zero(start.rows(), start.cols()));
    size_at_zero_ = std::sqrt(2 * point.loss);
    const Matrix u = scale_rows(scales_.cwiseInverse(), start);
    Point given = at(separable ? u : centered(u));
    if (given.loss < point.loss) point = std::move(given);
    descend(point);
    if (separates(point)) return {Optimum::Search::none};
    if (softmax_) least_ = least_softmax_curvature(point);
    if (!(least_ > 0) || !refine(point)) return {Optimum::Search::unresolved};
    find_eigenvalues(point);
    return result_;
  }

 private:
  /// Then the loss falls for ever with that class's bias.
  bool lacks_a_class(Index classes) const {
    std::vector<bool> seen(count(classes));
    for (Index i = 0; i < examples_.size(); ++i) {
      seen[static_cast<std::size_t>(examples_.targets()(0, i))] = true;
    }
    return std::ranges::count(seen, false) > 0;
  }

  /// Whether every example is classed rightly, by more than the rounding errors of its outputs.
  /// Without a regulariser, the loss then falls for ever along these weights.
  bool separates(const Point& point) const {
    const auto terms = static_cast<double>(point.u.rows());
    return softmax_ && lambda_ == 0 &&
           point.margin > 2 * terms * epsilon * examples_.reach() * norm(point.u);
  }

  /// Bounds the spectrum of G + R. Fails unless each eigenvalue that is near its rounding errors is
  /// shown to be exactly zero.
  bool find_spectrum() {
    if (!gram_.allFinite()) return false;
    const Eigensystem system(Matrix(gram_ + Matrix(ridge_.asDiagonal())));
    const Vector& spectrum = system.eigenvalues();
    greatest_ = spectrum.maxCoeff();
    const double noise =
        epsilon * std::max<double>(64, static_cast<double>(spectrum.size())) * greatest_;
    const Index zeros = (spectrum.array() <= 16 * noise).count();
    least_ = spectrum[zeros] - noise;
    result_.eigenvalue_error = noise / least_;
    if (zeros == 0) return true;
    unseen_ = system.eigenvectors().leftCols(zeros);
    return lambda_ == 0 && confirm_unseen();
  }

  bool confirm_unseen() {
    allowance_.spend(prices_.null_space);
    const exact::NullSpace space = examples_.null_space();
    if (index(space.dimension()) != unseen_.cols()) return false;
    Matrix directions = Matrix::Zero(unseen_.rows(), unseen_.cols());
    std::vector<double> scales;
    for (Index i = 0; i < unseen_.rows(); ++i) {
      if (!space.involves(count(i))) continue;
      directions.row(i) = scales_[i] * unseen_.row(i);
      scales.push_back(scales_[i]);
    }
    result_.unseen = flatten(orthonormalize(directions));
    // An eigenvector errs by the noise over the gap, and D stretches that by its own spread.
    result_.eigenvalue_error *= std::ranges::max(scales) / std::ranges::min(scales);
    result_.unseen_error = result_.eigenvalue_error;
    return result_.unseen_error < 0.1;
  }

  /// Softmax ignores what is added to all outputs, and a regulariser makes that zero at the
  /// optimum. So the search's steps have a mean of zero over the outputs.
  Matrix centered(Matrix v) const {
    if (softmax_) v.colwise() -= Vector(v.rowwise().mean());
    return v;
  }
  /// The part of `v` in the directions that are searched.
  Matrix searched(const Matrix& v) const { return without(unseen_, centered(v)); }

  Point at(const Matrix& u) {
    allowance_.spend(prices_.product);
    Point point{u, dot(u, scale_rows(ridge_, u)) / 2};
    Matrix r = examples_.outputs(u);
    if (softmax_) {
      point.p.resizeLike(r);
      point.curvature = 0;
      for (Index i = 0; i < r.cols(); ++i) r.col(i) = softmax_residual(point, r.col(i), i);
    } else {
      r -= examples_.targets();
      for (Index i = 0; i < r.cols(); ++i) {
        point.loss += examples_.share(i) * r.col(i).squaredNorm() / 2;
      }
    }
    point.gradient = searched(examples_.mean_product(r) + scale_rows(ridge_, u));
    return point;
  }

  /// Adds example i to a point, and returns p - onehot.
  Vector softmax_residual(Point& point, Vector z, Index i) const {
    const auto label = static_cast<Index>(examples_.targets()(0, i));
    for (Index k = 0; k < z.size(); ++k) {
      if (k != label) point.margin = std::min(point.margin, z[label] - z[k]);
    }
    z.array() -= z.maxCoeff();
    Vector p = z.unaryExpr([](double x) { return math::exp(x); });
    point.loss += examples_.share(i) * (math::log(p.sum()) - z[label]);
    p /= p.sum();
    point.p.col(i) = p;
    point.curvature +=
        examples_.share(i) * (1 - p.squaredNorm()) / static_cast<double>(p.size() - 1);
    p[label] -= 1;
    return p;
  }

  Matrix hessian_times(const Point& point, const Matrix& v) {
    allowance_.spend(prices_.product);
    Matrix z = examples_.outputs(v);
    for (Index i = 0; i < point.p.cols(); ++i) {
      z.col(i).array() -= point.p.col(i).dot(z.col(i));
      z.col(i).array() *= point.p.col(i).array();
    }
    return centered(examples_.mean_product(z) + scale_rows(ridge_, v));
  }

  /// Divides by the Hessian as it would be if each Aᵢ had only the eigenvalues 0 and `curvature`.
  /// For least squares that is exact.
  Matrix precondition(const Point& point, const Matrix& r) {
    const double curvature = std::max(point.curvature, epsilon);
    if (curvature != std::exchange(factored_curvature_, curvature)) {
      allowance_.spend(prices_.factorization);
      factors_.compute(Matrix(curvature * (gram_ + unseen_ * unseen_.transpose()) +
                              Matrix(ridge_.asDiagonal())));
    }
    return searched(factors_.solve(searched(r)));
  }

  /// Newton's step -H⁻¹·g, by conjugate gradients, until the residual is `tolerance` of g.
  Matrix newton_step(const Point& point, const Matrix& gradient, double tolerance) {
    constexpr int most_iterations = 500;
    Matrix step = Matrix::Zero(gradient.rows(), gradient.cols());
    Matrix direction = step;
    Matrix residual = -searched(gradient);
    const double size = norm(residual);
    if (size == 0) return step;
    residual /= size;  // Its squares must not underflow.
    double before = 1;
    for (int i = 0; i < most_iterations && residual.norm() > tolerance; ++i) {
      const Matrix z = precondition(point, residual);
      const double now = dot(residual, z);
      direction = z + now / std::exchange(before, now) * direction;
      const Matrix image = searched(hessian_times(point, direction));
      const double bend = dot(direction, image);
      if (!(bend > 0 && now > 0)) break;
      step += now / bend * direction;
      residual -= now / bend * image;
    }
    return size * step;
  }

  /// Damped Newton steps, until fp64 can tell no more.
  void descend(Point& point) {
    constexpr int most_steps = 100;
    for (int i = 0; i < most_steps && !separates(point); ++i) {
      const double slope = point.gradient.norm();
      if (slope <= epsilon * examples_.reach() * size_at_zero_) return;
      const double tolerance = std::clamp(std::sqrt(slope / size_at_zero_), 1e-4, 0.1);
      const Matrix step = newton_step(point, point.gradient, tolerance);
      const double gain = -dot(point.gradient, step);
      const double noise = 1e-12 * (size_at_zero_ * size_at_zero_ + point.loss);
      Point next = at(point.u + step);
      for (double t = 1; !(next.loss <= point.loss - 1e-4 * t * gain + noise);) {
        t /= 2;
        if (t < epsilon) return;
        next = at(point.u + t * step);
      }
      point = std::move(next);
      if (gain <= noise && point.gradient.norm() > slope / 4) return;
    }
  }

  /// A generous bound on the error of hessian_times, for a vector of norm 1. Softmax's
  /// probabilities carry the errors of its outputs.
  double product_error(const Point& point) const {
    return epsilon * greatest_ * (256 + (softmax_ ? 4 * examples_.reach() * norm(point.u) : 0));
  }

  /// A lower bound on the Hessian's eigenvalues in the directions that are searched, from here to
  /// the optimum. It is 0 if none can be given.
  double least_softmax_curvature(const Point& point) {
    const double ridge = ridge_.minCoeff();  // It holds everywhere.
    if (ridge > 1e-8) return ridge;
    const auto hessian = [&](const Matrix& v) -> Matrix {
      const Matrix part = searched(v);  // The other directions are given a great eigenvalue.
      return searched(hessian_times(point, part)) + greatest_ * (v - part);
    };
    const auto improve = [&](const Matrix& r) -> Matrix {
      return precondition(point, r) + (r - searched(r)) / greatest_;
    };
    const double error = product_error(point);
    const double least = extreme_eigenvalue(hessian, improve, point.u, false, error) - 2 * error;
    result_.eigenvalue_error += lambda_ > 0 ? 0 : error / least;
    // Where classes can be separated the gradient vanishes too, but the curvature does so with it.
    // If Newton's step moves no output by 0.01, then half of the curvature holds up to an optimum.
    const bool near = examples_.reach() * (point.gradient.norm() + error) < 0.01 * least;
    return near ? std::max(ridge, least / 2) : ridge;
  }

  /// The extreme eigenvalues of the Hessian in terms of W, which is D⁻¹·H·D⁻¹. Its least is lost in
  /// the rounding errors of its greatest, so that is found as the greatest of its inverse.
  void find_eigenvalues(const Point& point) {
    // Factors of at most 1 keep the maps from overflowing.
    const double low = scales_.minCoeff();
    const double high = scales_.maxCoeff();
    const Vector down = low * scales_.cwiseInverse();
    const Vector up = scales_ / high;
    const auto greatest = [&](const Map& map) {
      if (softmax_) return extreme_eigenvalue(map, std::identity(), point.u, true);
      return eigenvalues(map(Matrix::Identity(gram_.rows(), gram_.rows()))).maxCoeff();
    };
    const Map hessian = [&](const Matrix& w) {
      const Matrix u = scale_rows(down, w);
      return scale_rows(
          down, softmax_ ? hessian_times(point, u) : Matrix(gram_ * u + scale_rows(ridge_, u)));
    };
    const Map inverse = [&](const Matrix& w) {
      const Matrix g = scale_rows(up, project(result_, w));
      const Matrix u = softmax_ ? newton_step(point, -g, 1e-10) : precondition(point, g);
      return project(result_, scale_rows(up, u));
    };
    result_.greatest_eigenvalue = greatest(hessian) / low / low;
    // In what is added to all of softmax's outputs, only λ is left.
    result_.least_eigenvalue =
        softmax_ && lambda_ > 0 ? lambda_ : 1 / greatest(inverse) / high / high;
    if (softmax_) result_.eigenvalue_error += 1e-5;
  }

  /// The gradient at high + low, found in 50 digits. Sets the loss.
  Matrix exact_gradient(const Matrix& high, const Matrix& low) {
    const AuditedRun& run = allowance_.run;
    allowance_.require(prices_.exact_gradient);
    allowance_.spent += prices_.exact_gradient;
    ExactObjective exact(run, make_exact_backend(run.threads));
    const auto upload = [&](const Matrix& u) {
      const Matrix w = scale_rows(scales_, u);
      const auto parameters = run.sum.parameters();
      return Tensors{exact.upload(flatten(w.topRows(w.rows() - 1)), parameters[0].shape),
                     exact.upload(flatten(w.bottomRows(1)), parameters[1].shape)};
    };
    const Tensors weights = upload(high);
    const Tensors rest = upload(low);
    for (std::size_t i = 0; i < weights.size(); ++i) exact.add(weights[i], 1.0, rest[i]);
    const auto [loss, gradient] =
        exact.evaluate(run.sum.batches(), weights, /*step=*/0, prices_.exact_gradient);
    result_.loss = exact.engine().value(loss);
    return scale_rows(scales_,
                      join(exact.engine().values(gradient[0]), exact.engine().values(gradient[1])));
  }

  /// A bound on the gradient after a step s from where it is g. It is g + H·s, give or take the
  /// errors of those two and, for softmax, r³‖s‖² for the change in H, with r the examples' reach.
  double gradient_left(const Point& point, const Matrix& g, const Matrix& s) {
    const double reach = examples_.reach();
    const double error_of_g = 4 * epsilon * norm(g) + 1e-46 * reach * reach * size(point.u);
    const double change = softmax_ ? std::pow(reach, 3) * s.squaredNorm() : 0;
    return norm(centered(g) + hessian_times(point, s)) + error_of_g +
           product_error(point) * norm(s) + change;
  }

  /// What errors of the weights are relative to, even if the optimum is zero.
  double size(const Matrix& u) const { return norm(u) + size_at_zero_; }

  /// Newton steps from true gradients. The gradient that is left, over the least eigenvalue, bounds
  /// the distance that is left. Returns whether that gives the optimum twelve digits at least.
  bool refine(Point& point) {
    Matrix high = point.u;
    Matrix low = Matrix::Zero(high.rows(), high.cols());
    for (double before = std::numeric_limits<double>::infinity();; point = at(high)) {
      const Matrix gradient = exact_gradient(high, low);
      Matrix step = newton_step(point, gradient, 1e-8);
      if (softmax_ && lambda_ > 0) step.colwise() -= mean_column(high, low);
      const double error = gradient_left(point, gradient, step) / least_ + 4 * epsilon * norm(step);
      result_.loss = std::max(result_.loss + dot(gradient, step) / 2, 0.0);
      low += step;
      two_sum(high, low);
      const Matrix w = scale_rows(scales_, high);
      result_.high = flatten(w);
      result_.low = flatten(scale_rows(scales_, low));
      const auto outputs = static_cast<double>(w.cols());
      result_.accuracy = scales_.maxCoeff() * error + 2 * outputs * epsilon * epsilon * norm(w);

      const bool usable = error <= 1e-12 * size(high) && std::isfinite(result_.accuracy);
      if (usable && result_.accuracy <= 1e-20 * norm(w)) return true;
      if (usable && !allowance_.affords(2 * prices_.exact_gradient)) return true;
      if (!(error < std::exchange(before, error) / 2)) return usable;
    }
  }

  Allowance& allowance_;
  Prices prices_;
  bool softmax_;
  double lambda_;
  Examples examples_;
  Vector scales_;            // The diagonal of D.
  Vector ridge_;             // That of R.
  Matrix gram_;              // G.
  Matrix unseen_;            // An orthonormal basis of its null space, without a regulariser.
  double greatest_ = 0;      // The greatest eigenvalue of G + R, which bounds the Hessian's.
  double least_ = 0;         // A lower bound on the Hessian's, flat directions apart.
  double size_at_zero_ = 0;  // √(2·loss) at zero weights: for least squares, the targets' size.
  Eigen::LLT<Matrix> factors_;
  double factored_curvature_ = 0;
  Optimum result_;
};

Matrix weights_in(const Snapshot& snapshot) {
  const std::vector<SnapshotTensor>& tensors = snapshot.tensors;
  if (tensors.size() != 2 || tensors[0].shape.rank() != 2 || tensors[1].center.empty() ||
      tensors[0].center.size() != tensors[1].center.size() * tensors[0].shape[1]) {
    throw InputError("only a model of one linear layer has an optimum that can be found");
  }
  return join(tensors[0].center, tensors[1].center);
}

/// From an optimum to a snapshot's centre.
Matrix offset(const Optimum& optimum, const Snapshot& snapshot) {
  Matrix w = weights_in(snapshot);
  if (count(w.size()) != optimum.high.size()) {
    throw InputError("the snapshot does not fit the optimum");
  }
  w -= View(optimum.high.data(), w.rows(), w.cols());
  w -= View(optimum.low.data(), w.rows(), w.cols());
  return w;
}

}  // namespace

double Optimum::distance(const Snapshot& snapshot) const {
  return norm(project(*this, offset(*this, snapshot)));
}

double Optimum::distance_error(const Snapshot& snapshot) const {
  const auto terms = static_cast<double>(high.size());
  return accuracy + (unseen_error + terms * epsilon) * norm(offset(*this, snapshot));
}

Optimum find_optimum(const AuditedRun& run, Prediction prediction, const Snapshot& start,
                     double seconds) {
  require_fitting(start, run.sum);
  const Matrix w = weights_in(start);
  const Prices prices(run, w);
  Allowance allowance{run, seconds};
  Optimum result{Optimum::Search::out_of_time};
  try {
    allowance.require(prices.set_up + prices.exact_gradient);
    allowance.spend(prices.set_up);
    result = Search(allowance, prices, prediction == Prediction::classes, w).run(w);
  } catch (const Allowance::Spent&) {
    result.search = Optimum::Search::out_of_time;
  }
  constexpr double usual_products = 200;
  result.seconds = allowance.spent;
  result.usual_seconds = prices.set_up + prices.exact_gradient + usual_products * prices.product;
  return result;
}

}  // namespace halp

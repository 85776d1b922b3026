// The only source that includes Eigen.
//
// Weights are a matrix W with a column for each output, whose last row is the bias; so an example x
// ends in a 1. With shares sᵢ that sum to 1, the Hessian takes V to Σ sᵢ·xᵢ·(Aᵢ·Vᵀ·xᵢ)ᵀ + λV, where
// Aᵢ is 1 for least squares and diag(pᵢ) - pᵢ·pᵢᵀ for softmax. It is never formed: for MNIST it
// would have 62 million elements. Products with the examples run on the CPU back end, whose kernels
// suit the machine where Eigen's are fixed when it is compiled.
#include "halp/analysis/optimum.hpp"

#include <Eigen/Eigenvalues>
#include <cmath>
#include <numeric>

#include "exact_objective.hpp"
#include "halp/numerics/normal.hpp"

namespace halp {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using View = Eigen::Map<const Matrix>;
using Eigensystem = Eigen::SelfAdjointEigenSolver<Matrix>;

constexpr double epsilon = std::numeric_limits<double>::epsilon();

Index index(std::size_t size) { return static_cast<Index>(size); }
std::size_t count(Index size) { return static_cast<std::size_t>(size); }
double dot(const Matrix& a, const Matrix& b) { return a.cwiseProduct(b).sum(); }
std::vector<double> flatten(const Matrix& x) { return {x.data(), x.data() + x.size()}; }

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
  const Matrix unseen =
      View(optimum.unseen.data(), v.rows(), index(optimum.unseen.size()) / v.rows());
  return v - unseen * Matrix(unseen.transpose() * v);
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

/// The training set, as one matrix X with a column for each example.
class Examples {
 public:
  Examples(const AuditedRun& run, Index rows) : engine_(run.problem.engine), rows_(rows) {
    const std::vector<double> weights = batch_weights(run.problem.train, run.options);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    std::vector<double> piece;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Batch& batch = run.problem.train[i];
      const std::vector<double> inputs = engine_.values(batch.inputs);
      for (auto x = inputs.begin(); x != inputs.end(); x += rows - 1) {
        piece.insert(piece.end(), x, x + rows - 1);
        piece.push_back(1);
        reach_ = std::max(reach_, std::sqrt(std::inner_product(x, x + rows - 1, x, 1.0)));
        shares_.push_back(weights[i] / total / batch.count);
        if (shares_.size() % examples_per_piece == 0) add_piece(piece, batch.inputs.precision());
      }
      for (const double y : engine_.values(batch.targets)) targets_.push_back(y);
      if (i + 1 == weights.size() && !piece.empty()) add_piece(piece, batch.inputs.precision());
    }
  }

  Index size() const { return index(shares_.size()); }
  double share(Index i) const { return shares_[count(i)]; }
  /// A column for each example.
  View targets() const { return {targets_.data(), index(targets_.size()) / size(), size()}; }
  /// The greatest norm of an example.
  double reach() const { return reach_; }

  /// Wᵀ·X
  Matrix outputs(const Matrix& w) const {
    const Tensor weights = upload(w);
    Matrix z(w.cols(), size());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const Matrix part = multiply(pieces_[i], weights, {.b = true});
      z.middleCols(index(i * examples_per_piece), part.cols()) = part;
    }
    return z;
  }

  /// Σ sᵢ·xᵢ·rᵢᵀ
  Matrix mean_product(const Matrix& r) const {
    Matrix sum = Matrix::Zero(rows_, r.rows());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      sum += piece_product(i, r.middleCols(index(i * examples_per_piece), columns(i)));
    }
    return sum;
  }

  /// G = Σ sᵢ·xᵢ·xᵢᵀ
  Matrix gram() const {
    Matrix sum = Matrix::Zero(rows_, rows_);
    for (std::size_t i = 0; i < pieces_.size(); ++i) sum += piece_product(i, download(pieces_[i]));
    return sum;
  }

 private:
  /// Short sums keep G accurate enough to tell its zero eigenvalues.
  static constexpr std::size_t examples_per_piece = 512;

  void add_piece(std::vector<double>& values, const Precision& precision) {
    pieces_.push_back(engine_.empty({values.size() / count(rows_), count(rows_)}, precision));
    engine_.backend().upload(values, 0, pieces_.back());
    values.clear();
  }

  Index columns(std::size_t piece) const { return index(pieces_[piece].shape()[0]); }

  Matrix piece_product(std::size_t piece, Matrix r) const {
    for (Index i = 0; i < r.cols(); ++i) r.col(i) *= share(index(piece * examples_per_piece) + i);
    return multiply(upload(r), pieces_[piece], {.a = true});
  }

  // A tensor's rows are a matrix's columns.
  Tensor upload(const Matrix& x) const {
    Tensor tensor = engine_.empty({count(x.cols()), count(x.rows())}, {formats::fp64});
    engine_.backend().upload({x.data(), count(x.size())}, 0, tensor);
    return tensor;
  }
  Matrix download(const Tensor& tensor) const {
    Matrix x(index(tensor.shape()[1]), index(tensor.shape()[0]));
    engine_.backend().download(tensor, {x.data(), count(x.size())});
    return x;
  }
  Matrix multiply(const Tensor& a, const Tensor& b, Transposes transposes) const {
    return download(engine_.gemm(a, b, transposes, Accumulator::fp64));
  }

  Engine& engine_;
  Index rows_;
  std::vector<Tensor> pieces_;
  std::vector<double> shares_;
  std::vector<double> targets_;
  double reach_ = 0;
};

/// The objective at some weights, in fp64.
struct Point {
  Matrix w;
  double loss = 0;
  Matrix gradient;
  Matrix p;              // Softmax's probabilities, a column for each example.
  double curvature = 1;  // The mean of the eigenvalues of the Aᵢ, softmax's zero apart.
};

/// The seconds of each kind of work, as ExactCost counts.
struct Prices {
  Prices(const AuditedRun& run, const Matrix& w)
      : exact_gradient(evaluation_cost(run, run.problem.train).seconds) {
    const auto n = static_cast<double>(count_examples(run.problem.train));
    const auto d = static_cast<double>(w.rows());
    const auto c = static_cast<double>(w.cols());
    set_up = 1e-9 * (n * d * (10 + 0.04 * d) + 2 * d * d * d);
    product = 1e-9 * (n * (d * (1 + 0.07 * c) + 15 * c) + 0.5 * d * d * c) + 2e-4;
  }

  double exact_gradient;
  double set_up;
  double product;  // With the Hessian; and a gradient in fp64 takes as long.
};

class Search {
 public:
  Search(Allowance& allowance, const Prices& prices, bool softmax, const Matrix& like)
      : allowance_(allowance),
        prices_(prices),
        softmax_(softmax),
        lambda_(allowance.run.options.weight_decay),
        examples_(allowance.run, like.rows()) {
    const Eigensystem gram(examples_.gram());
    axes_ = gram.eigenvectors();
    spectrum_ = gram.eigenvalues();
    // An eigenvalue that is within the rounding errors of G counts as zero.
    const double noise = epsilon * std::max<double>(64, static_cast<double>(like.rows()));
    while (spectrum_[unseen_] <= noise * spectrum_.maxCoeff()) spectrum_[unseen_++] = 0;
    if (lambda_ > 0) return;
    result_.flat_across_outputs = softmax;
    result_.unseen = flatten(axes_.leftCols(unseen_));
    result_.flat_directions =
        count(like.size() - (like.rows() - unseen_) * (like.cols() - (softmax ? 1 : 0)));
  }

  Optimum run(const Matrix& start) {
    Point point = at(Matrix::Zero(start.rows(), start.cols()));
    if (Point given = at(start); given.loss < point.loss) point = std::move(given);
    descend(point);
    result_.least_eigenvalue = least_eigenvalue(point);
    if (softmax_ && lambda_ == 0 && !is_near_an_optimum(point)) return {Optimum::Search::none};
    result_.greatest_eigenvalue =
        softmax_ ? extreme_eigenvalue(point, true) : spectrum_.maxCoeff() + lambda_;
    refine(point);
    return result_;
  }

 private:
  Point at(const Matrix& w) {
    allowance_.spend(prices_.product);
    Point point{w, lambda_ / 2 * w.squaredNorm()};
    Matrix r = examples_.outputs(w);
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
    point.gradient = project(result_, examples_.mean_product(r) + lambda_ * w);
    return point;
  }

  /// Adds example i to a point, and returns p - onehot.
  Vector softmax_residual(Point& point, Vector z, Index i) const {
    const auto label = static_cast<Index>(examples_.targets()(0, i));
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
    return project(result_, examples_.mean_product(z) + lambda_ * v);
  }

  /// Divides by the Hessian as it would be if each Aᵢ had only the eigenvalues 0 and `curvature`.
  /// For least squares that is exact.
  Matrix precondition(const Point& point, Matrix r) const {
    Vector common = Vector::Zero(r.rows());
    if (softmax_) common = r.rowwise().mean();
    r.colwise() -= common;
    Matrix along = axes_.transpose() * r;
    for (Index i = 0; i < along.rows(); ++i) {
      const double eigenvalue = std::max(point.curvature, epsilon) * spectrum_[i] + lambda_;
      along.row(i) *= eigenvalue > 0 ? 1 / eigenvalue : 0;
    }
    r = axes_ * along;
    if (lambda_ > 0) r.colwise() += Vector(common / lambda_);
    return r;
  }

  /// Newton's step -H⁻¹·g, by conjugate gradients, until the residual is `tolerance` of g.
  Matrix newton_step(const Point& point, const Matrix& gradient, double tolerance) {
    constexpr int most_iterations = 500;
    Matrix step = Matrix::Zero(gradient.rows(), gradient.cols());
    Matrix direction = step;
    Matrix residual = -gradient;
    double before = 1;
    for (int i = 0; i < most_iterations && residual.norm() > tolerance * gradient.norm(); ++i) {
      const Matrix z = precondition(point, residual);
      const double now = dot(residual, z);
      direction = z + now / std::exchange(before, now) * direction;
      const Matrix image = hessian_times(point, direction);
      const double bend = dot(direction, image);
      if (!(bend > 0 && now > 0)) break;
      step += now / bend * direction;
      residual -= now / bend * image;
    }
    return step;
  }

  /// Damped Newton steps, until fp64 can tell no more.
  void descend(Point& point) {
    constexpr int most_steps = 100;
    for (int i = 0; i < most_steps; ++i) {
      const double norm = point.gradient.norm();
      if (norm <= epsilon * examples_.reach()) return;
      const Matrix step =
          newton_step(point, point.gradient, std::clamp(std::sqrt(norm), 1e-4, 0.1));
      const double gain = -dot(point.gradient, step);
      const double noise = 1e-12 * (1 + point.loss);
      Point next = at(point.w + step);
      for (double t = 1; !(next.loss <= point.loss - 1e-4 * t * gain + noise);) {
        t /= 2;
        if (t < epsilon) return;
        next = at(point.w + t * step);
      }
      point = std::move(next);
      if (gain <= noise && point.gradient.norm() > norm / 4) return;
    }
  }

  // Softmax ignores what is added to all outputs, so in that direction only λ is left.
  double least_eigenvalue(const Point& point) {
    if (lambda_ > 0) return lambda_ + (softmax_ ? 0 : spectrum_[0]);
    return softmax_ ? extreme_eigenvalue(point, false) : spectrum_[unseen_];
  }

  /// By Davidson's method, to within 1e-5 of itself, or to the rounding errors of a product.
  double extreme_eigenvalue(const Point& point, bool greatest) {
    constexpr Index most_vectors = 40;
    const auto shaped = [&](const Vector& v) -> Matrix {
      return View(v.data(), point.w.rows(), point.w.cols());
    };
    const Index size = point.w.size();
    Matrix basis(size, 0);
    Matrix images(size, 0);
    Matrix next = shaped(View(random_normal(count(size), RandomStream(0)).data(), size, 1));
    while (true) {
      for (int twice = 0; twice < 2; ++twice) {
        next = project(result_, next);
        next -= shaped(basis * Matrix(basis.transpose() * Matrix(View(next.data(), size, 1))));
        next.normalize();
      }
      append(basis, next);
      append(images, hessian_times(point, next));
      const Eigensystem ritz(Matrix(basis.transpose() * images));
      const Index which = greatest ? basis.cols() - 1 : 0;
      const double value = ritz.eigenvalues()[which];
      next = shaped(Matrix(images - value * basis) * Matrix(ritz.eigenvectors().col(which)));
      if (!(next.norm() > 1e-5 * value + product_error())) return value;
      if (!greatest) next = precondition(point, next);
      if (basis.cols() < most_vectors) continue;
      const Index kept = most_vectors / 4;
      const Matrix best = ritz.eigenvectors().middleCols(greatest ? most_vectors - kept : 0, kept);
      basis = basis * best;
      images = images * best;
    }
  }

  static void append(Matrix& columns, const Matrix& x) {
    columns.conservativeResize(Eigen::NoChange, columns.cols() + 1);
    columns.rightCols(1) = View(x.data(), x.size(), 1);
  }

  /// A generous bound on the error of hessian_times, for a vector of norm 1.
  double product_error() const { return 256 * epsilon * (spectrum_.maxCoeff() + lambda_); }

  /// Where classes can be separated the gradient vanishes too, but the curvature does so with it.
  /// If Newton's step hardly moves any output, the Hessian holds as far as an optimum.
  bool is_near_an_optimum(const Point& point) const {
    const double least = result_.least_eigenvalue;
    return least > product_error() && examples_.reach() * point.gradient.norm() < 0.01 * least;
  }

  /// The gradient at high + low, found in 50 digits. Sets the loss.
  Matrix exact_gradient(const Matrix& high, const Matrix& low) {
    const AuditedRun& run = allowance_.run;
    allowance_.require(prices_.exact_gradient);
    allowance_.spent += prices_.exact_gradient;
    ExactObjective exact(run, make_exact_backend(run.threads));
    const auto upload = [&](const Matrix& w) {
      const auto parameters = run.problem.model.parameters();
      return Tensors{exact.upload(flatten(w.topRows(w.rows() - 1)), parameters[0].shape),
                     exact.upload(flatten(w.bottomRows(1)), parameters[1].shape)};
    };
    const Tensors weights = upload(high);
    const Tensors rest = upload(low);
    for (std::size_t i = 0; i < weights.size(); ++i) exact.add(weights[i], 1.0, rest[i]);
    const auto [loss, gradient] =
        exact.evaluate(run.problem.train, weights, prices_.exact_gradient);
    result_.loss = exact.engine().value(loss);
    return project(result_,
                   join(exact.engine().values(gradient[0]), exact.engine().values(gradient[1])));
  }

  /// Newton steps from true gradients. After a step s, the gradient is g + H·s, give or take the
  /// error of that product and, for softmax, R³‖s‖² for the change in H, where R is the examples'
  /// reach. Over the least eigenvalue, that bounds the distance that is left.
  void refine(Point point) {
    Matrix low = Matrix::Zero(point.w.rows(), point.w.cols());
    double before = std::numeric_limits<double>::infinity();
    do {
      const Matrix gradient = exact_gradient(point.w, low);
      const Matrix step = newton_step(point, gradient, 1e-8);
      const double change = softmax_ ? std::pow(examples_.reach(), 3) * step.squaredNorm() : 0;
      const double left =
          (gradient + hessian_times(point, step)).norm() + product_error() * step.norm() + change;
      // Knuth's two-sum leaves in `low` what the new weights lose.
      low += step;
      const Matrix sum = point.w + low;
      const Matrix taken = sum - point.w;
      low = (point.w - (sum - taken)) + (low - taken);
      result_.high = flatten(sum);
      result_.low = flatten(low);
      result_.accuracy =
          left / result_.least_eigenvalue + epsilon * (step.norm() + epsilon * sum.norm());
      if (result_.accuracy <= 1e-20 * sum.norm()) return;
      if (!(result_.accuracy < std::exchange(before, result_.accuracy) / 2)) return;
      point = at(sum);
    } while (allowance_.affords(2 * prices_.exact_gradient));
  }

  Allowance& allowance_;
  Prices prices_;
  bool softmax_;
  double lambda_;
  Examples examples_;
  Matrix axes_;       // The eigenvectors of G.
  Vector spectrum_;   // Its eigenvalues, rising.
  Index unseen_ = 0;  // How many of those are zero.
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

}  // namespace

double Optimum::distance(const Snapshot& snapshot) const {
  Matrix w = weights_in(snapshot);
  if (count(w.size()) != high.size()) throw InputError("the snapshot does not fit the optimum");
  w -= View(high.data(), w.rows(), w.cols());
  w -= View(low.data(), w.rows(), w.cols());
  return project(*this, w).norm();
}

Optimum find_optimum(const AuditedRun& run, Prediction prediction, const Snapshot& start,
                     double seconds) {
  require_fitting(start, run.problem.model);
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

// With G = RᵀR, rotations make the rows of R orthogonal and leave RᵀR as it is. Each row is then an
// eigenvector of G, and its squared length the eigenvalue.
#include "automatic/eigensystem.hpp"

#include <utility>

namespace halp::automatic {
namespace {

constexpr int most_sweeps = 30;
constexpr double orthogonal = 1e-14;  // A cosine that rounding alone can leave.

/// Replaces G by R, by Cholesky's method with the greatest pivot first, which saves sweeps later.
Vector factor(Vector g, std::size_t size) {
  Vector r(g.size());
  Vector floors(size);  // Cancellation may leave a pivot below its own rounding error.
  for (std::size_t i = 0; i < size; ++i) floors[i] = 0x1p-52 * g[i * size + i];
  std::vector<bool> done(size);
  for (std::size_t k = 0; k < size; ++k) {
    std::size_t pivot = size;
    for (std::size_t i = 0; i < size; ++i) {
      if (!done[i] && (pivot == size || g[i * size + i] > g[pivot * size + pivot])) pivot = i;
    }
    const double root = std::sqrt(std::max(g[pivot * size + pivot], floors[pivot]));
    const std::span row(&r[k * size], size);
    for (std::size_t j = 0; j < size; ++j) row[j] = done[j] ? 0 : g[pivot * size + j] / root;
    row[pivot] = root;
    done[pivot] = true;
    for (std::size_t i = 0; i < size; ++i) {
      const double multiple = row[i];
      if (done[i]) continue;
      for (std::size_t j = 0; j < size; ++j) g[i * size + j] -= multiple * row[j];
    }
  }
  return r;
}

/// Makes two rows orthogonal, given their squared lengths and their product.
void rotate(std::span<double> a, std::span<double> b, double& aa, double& bb, double ab) {
  const double cotangent = (bb - aa) / (2 * ab);  // Of twice the angle.
  const double size = std::abs(cotangent);
  const double tangent =
      std::copysign(size > 1e100 ? 0.5 / size : 1 / (size + std::sqrt(1 + size * size)), cotangent);
  const double c = 1 / std::sqrt(1 + tangent * tangent);
  const double s = c * tangent;
  for (std::size_t k = 0; k < a.size(); ++k) {
    const double x = a[k];
    a[k] = c * x - s * b[k];
    b[k] = s * x + c * b[k];
  }
  aa = std::max(aa - tangent * ab, 0.0);
  bb = std::max(bb + tangent * ab, 0.0);
}

}  // namespace

Eigensystem eigensystem(Vector matrix, std::size_t size) {
  const auto side = static_cast<double>(size);
  Eigensystem result{Vector(size), factor(std::move(matrix), size), side * side * side / 2};
  const auto row = [&](std::size_t i) { return std::span(&result.vectors[i * size], size); };
  Vector& squares = result.values;
  bool rotated = true;
  for (int sweep = 0;; ++sweep) {
    for (std::size_t i = 0; i < size; ++i) squares[i] = dot(row(i), row(i));
    if (!std::exchange(rotated, false) || sweep == most_sweeps) break;
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t j = i + 1; j < size; ++j) {
        const double product = dot(row(i), row(j));
        result.multiply_adds += side;
        if (!(std::abs(product) > orthogonal * std::sqrt(squares[i]) * std::sqrt(squares[j]))) {
          continue;
        }
        rotate(row(i), row(j), squares[i], squares[j], product);
        result.multiply_adds += 4 * side;
        rotated = true;
      }
    }
  }
  for (std::size_t i = 0; i < size; ++i) {
    for (double& x : row(i)) x /= std::sqrt(squares[i]);
  }
  return result;
}

}  // namespace halp::automatic

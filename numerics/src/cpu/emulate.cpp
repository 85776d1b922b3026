#include "cpu/emulate.hpp"

namespace halp::cpu {
namespace {

double entry(const Matrix& matrix, std::size_t i, std::size_t j) {
  const std::size_t place = matrix.rows[i] + matrix.columns[j];
  return matrix.elements.wide ? static_cast<const double*>(matrix.elements.first)[place]
                              : static_cast<const float*>(matrix.elements.first)[place];
}

/// The definition itself.
template <class T>
void multiply_scalars(const Product<T>& product, const Emulation& emulation, Team& team) {
  const std::size_t size = product.m * product.n;
  team.split(
      size, team.worthwhile(50 * size * product.k), 0,
      [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
        for (std::size_t e = begin; e < end; ++e) {
          const std::size_t i = e / product.n;
          const std::size_t j = e % product.n;
          const std::size_t place = product.c_rows[i] + j;
          product.c[place] = static_cast<T>(dot_product(
              emulation.plan, product.k, [&](std::size_t p) { return entry(product.a, i, p); },
              [&](std::size_t p) { return entry(product.b, p, j); }, 0, emulation.random, place));
        }
      });
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, const std::optional<Emulation>& emulation, Team& team) {
  if (!emulation) return multiply(product, team);
  multiply_scalars(product, *emulation, team);
}

template void multiply(const Product<float>&, const std::optional<Emulation>&, Team&);
template void multiply(const Product<double>&, const std::optional<Emulation>&, Team&);

}  // namespace halp::cpu

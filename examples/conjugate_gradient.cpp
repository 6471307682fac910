// Conjugate gradients for Poisson's equation on the unit square, with the grid's rows divided among the ranks.
//
// Each product with the matrix needs one row from each neighbour. Those travel while the inner rows are worked out.
// The communicator's `dot` does not depend on how the grid is divided, so any number of ranks takes the same iterations
// and ends with the same bits.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <rondo/api.hpp>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace {

constexpr std::size_t side = 128;  // unknowns along each edge
constexpr double spacing = 1.0 / (side + 1);

// A rank's rows, numbered from 1, between two rows for its neighbours'. At the square's edge those stay zero.
class strip {
 public:
  explicit strip(std::size_t rows) : values_((rows + 2) * side) {}
  std::span<double> operator[](std::size_t row) { return std::span{values_}.subspan(row * side, side); }
  [[nodiscard]] std::span<const double> own_rows() const { return {&values_[side], values_.size() - (2 * side)}; }

 private:
  std::vector<double> values_;
};

class solver {
 public:
  explicit solver(rondo::communicator& world) : world_{world} {
    const auto ranks = static_cast<std::size_t>(world.size());
    const auto rank = static_cast<std::size_t>(world.rank());
    first_ = rank * side / ranks;
    rows_ = ((rank + 1) * side / ranks) - first_;
  }

  // The five-point stencil is exact for the solution x(1-x)y(1-y), so what remains is the solver's own error.
  void run() {
    strip u{rows_};
    strip residual{rows_};
    strip product{rows_};
    each_point([&](std::size_t i, std::size_t j) {
      residual[i][j] = 2 * (bump(first_ + i) + bump(j + 1)) * spacing * spacing;
    });
    strip direction = residual;

    int iterations = 0;
    for (double norm = dot(residual, residual); norm > 1e-28; ++iterations) {
      multiply(direction, product);
      const double step = norm / dot(direction, product);
      each_point([&](std::size_t i, std::size_t j) {
        u[i][j] += step * direction[i][j];
        residual[i][j] -= step * product[i][j];
      });
      const double before = std::exchange(norm, dot(residual, residual));
      each_point(
          [&](std::size_t i, std::size_t j) { direction[i][j] = residual[i][j] + (norm / before * direction[i][j]); });
    }

    double error = 0;
    each_point([&](std::size_t i, std::size_t j) {
      error = std::max(error, std::abs(u[i][j] - (bump(first_ + i) * bump(j + 1))));
    });
    error = world_.allreduce(error, rondo::max);
    if (world_.rank() == 0) std::printf("converged in %d iterations; the largest error is %.10e\n", iterations, error);
  }

 private:
  static double bump(std::size_t index) {
    const double x = static_cast<double>(index) * spacing;
    return x * (1 - x);
  }

  void each_point(auto visit) const {
    for (std::size_t i = 1; i <= rows_; ++i)
      for (std::size_t j = 0; j < side; ++j) visit(i, j);
  }

  void multiply(strip& in, strip& out) {
    const auto stencil = [&](std::size_t i) {
      for (std::size_t j = 0; j < side; ++j)
        out[i][j] = (4 * in[i][j]) - in[i - 1][j] - in[i + 1][j] - (j > 0 ? in[i][j - 1] : 0) -
                    (j + 1 < side ? in[i][j + 1] : 0);
    };
    const int above = world_.rank() > 0 ? world_.rank() - 1 : rondo::no_rank;
    const int below = world_.rank() + 1 < world_.size() ? world_.rank() + 1 : rondo::no_rank;
    const std::array halo{world_.async().recv(in[0], above), world_.async().recv(in[rows_ + 1], below),
                          world_.async().send(in[1], above), world_.async().send(in[rows_], below)};
    for (std::size_t i = 2; i < rows_; ++i) stencil(i);
    for (const rondo::request& r : halo) r.wait();
    stencil(1);
    stencil(rows_);
  }

  double dot(const strip& a, const strip& b) {
    return world_.dot(a.own_rows(), b.own_rows(), first_ * side, side * side);
  }

  rondo::communicator& world_;
  std::size_t first_, rows_;
};

}  // namespace

int main() try {
  rondo::communicator world;
  if (std::cmp_greater(world.size(), side))
    throw std::invalid_argument{"conjugate-gradient: run this on at most 128 ranks"};
  solver{world}.run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

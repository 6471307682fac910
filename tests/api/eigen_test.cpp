// Eigen's dense types as buffers and as elements.
#include <Eigen/Core>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("Eigen's vectors, matrices and blocks are buffers, and its small ones are elements") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    const double scale = world.rank() + 1;
    const Eigen::MatrixXd unit = Eigen::VectorXd::LinSpaced(12, 1, 12).reshaped(3, 4);
    Eigen::MatrixXd matrix = unit * scale;
    Eigen::MatrixXd expected = matrix;
    world.allreduce(matrix.col(0));
    world.async().allreduce(matrix.block(1, 2, 2, 2), rondo::max).wait();
    world.broadcast(matrix.row(0).tail(2), 0);
    expected.col(0) = unit.col(0) * 3;
    expected.block(1, 2, 2, 2) = unit.block(1, 2, 2, 2) * 2;
    expected.row(0).tail(2) = unit.row(0).tail(2);
    expect(matrix == expected);
    world.allreduce(unit, matrix);
    expect(matrix == 2 * unit);

    Eigen::VectorXd all;
    world.allgatherv(unit.row(1).head(world.rank() + 1), all);
    expect(all == Eigen::Vector3d{2, 2, 5});
    all.resize(world.rank());
    all.setOnes();
    world.broadcast(rondo::resize_to_fit{all}, 1);
    expect(all == Eigen::VectorXd::Ones(1));

    std::vector forces(3, Eigen::Vector3d{scale, 0, 1});
    world.allreduce(forces);
    expect(forces[2] == Eigen::Vector3d{3, 0, 2});
    expect(world.allreduce(Eigen::Vector2f{1, 2}) == Eigen::Vector2f{2, 4});
  }));
}

}  // namespace test

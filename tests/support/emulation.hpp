// Changes the emulator for the length of a test.
#pragma once

#include <functional>
#include <utility>

#include "emulator.hpp"

namespace test {

class emulation {
 public:
  explicit emulation(const std::function<void(emulator::settings&)>& change) { change(emulator::config()); }
  emulation(const emulation&) = delete;
  emulation& operator=(const emulation&) = delete;
  ~emulation() { std::swap(emulator::config(), usual_); }

 private:
  emulator::settings usual_ = emulator::config();
};

}  // namespace test

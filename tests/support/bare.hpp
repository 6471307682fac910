// The little of Catch2 that the GPU's tests use, for a machine that has a GPU and nothing else. gpu/bare_main.cpp runs
// them.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace test {

struct bare_test {
  void (*body)();
  const char* name;
  const char* tags = "";

  static std::vector<bare_test>& all() {
    static std::vector<bare_test> list;
    return list;
  }
};

}  // namespace test

#define BARE_JOIN(a, b) a##b
#define BARE_TEST(id, ...)                                                             \
  static void BARE_JOIN(test_, id)();                                                  \
  [[maybe_unused]] static const bool BARE_JOIN(listed_, id) =                          \
      (::test::bare_test::all().push_back({BARE_JOIN(test_, id), __VA_ARGS__}), true); \
  static void BARE_JOIN(test_, id)()

#define TEST_CASE(...) BARE_TEST(__COUNTER__, __VA_ARGS__)

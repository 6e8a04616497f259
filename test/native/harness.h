#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace whorl::tests {

struct Test {
  std::string name;
  std::function<void()> body;
};

inline std::vector<Test>& registry() {
  static std::vector<Test> tests;
  return tests;
}

struct Register {
  Register(const std::string& name, std::function<void()> body) { registry().push_back({name, std::move(body)}); }
};

}  // namespace whorl::tests

#define EXPECT(condition) \
  if (!(condition)) throw std::runtime_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition)

// Runs the tests whose names hold any of the arguments, or all of them.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "harness.h"

int main(int count, char** arguments) {
  int passed = 0, failed = 0;
  for (const auto& [name, body] : whorl::tests::registry()) {
    const auto matches = [&name = name](const char* part) { return name.find(part) != std::string::npos; };
    if (count > 1 && std::none_of(arguments + 1, arguments + count, matches)) continue;
    const auto start = std::chrono::steady_clock::now();
    try {
      body();
      ++passed;
    } catch (const std::exception& error) {
      std::printf("FAILED %s\n  %s\n", name.c_str(), error.what());
      ++failed;
    }
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (seconds > 3) std::printf("%.0f s: %s\n", seconds, name.c_str());
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

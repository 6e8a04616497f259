// Runs the tests whose names hold any of the arguments, or all of them.
#include <algorithm>
#include <cstdio>

#include "harness.h"

int main(int count, char** arguments) {
  int passed = 0, failed = 0;
  for (const auto& [name, body] : whorl::tests::registry()) {
    const auto matches = [&name = name](const char* part) { return name.find(part) != std::string::npos; };
    if (count > 1 && std::none_of(arguments + 1, arguments + count, matches)) continue;
    try {
      body();
      ++passed;
    } catch (const std::exception& error) {
      std::printf("FAILED %s\n  %s\n", name.c_str(), error.what());
      ++failed;
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

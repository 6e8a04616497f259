#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>

#include "backends/cuda/cuda_backend.h"
#include "checks/cases.h"
#include "controls.h"
#include "harness.h"

namespace whorl::tests {
namespace {

using emulator::controls;
using emulator::Order;

constexpr Order kOrders[] = {Order::forward, Order::backward, Order::shuffled};

std::vector<checks::Case> selfTestCases() {
  auto cases = checks::allCases(checks::Platform::gpu);
  std::erase_if(cases, [](const checks::Case& entry) { return entry.use != checks::Use::selfTest; });
  return cases;
}

double errorOf(const checks::Case& entry, Order order) {
  controls().order = order;
  cuda::CudaBackend backend;
  return entry.prepare(backend)->check();
}

// The cases that reach each barrier, as far as they have run.
std::map<std::string, std::vector<checks::Case>> casesByBarrier;

void checkInEveryOrder(const checks::Case& entry) {
  controls().barriersMet.clear();
  const double first = errorOf(entry, kOrders[0]);
  for (const std::string& barrier : controls().barriersMet) casesByBarrier[barrier].push_back(entry);
  for (const Order order : kOrders) {
    const double error = order == kOrders[0] ? first : errorOf(entry, order);
    if (!(error <= entry.tolerance))
      throw std::runtime_error(text("the error is ", error, " in order ", static_cast<int>(order)));
    if (error != first) throw std::runtime_error("the result depends on the order of the threads");
  }
}

const bool registered = [] {
  for (const checks::Case& entry : selfTestCases())
    Register("case: " + entry.name, [entry] { checkInEveryOrder(entry); });
  return true;
}();

// In a process of its own, since a race may well end it.
bool anyFails(const std::vector<checks::Case>& cases, const std::string& removedBarrier) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    controls().removedBarrier = removedBarrier;
    for (const checks::Case& entry : cases) {
      for (const Order order : kOrders) {
        if (!(errorOf(entry, order) <= entry.tolerance)) _exit(1);
      }
    }
    _exit(0);
  }
  int status = 0;
  EXPECT(child > 0 && waitpid(child, &status, 0) == child);
  return status != 0;
}

const Register barriers("after the cases: they fail without any one of the source's barriers", [] {
  EXPECT(!anyFails({selfTestCases().front()}, "no such barrier"));
  int found = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(WHORL_CUDA_SOURCES)) {
    std::ifstream source(file.is_regular_file() ? file.path() : "");
    int number = 1;
    for (std::string line; std::getline(source, line); ++number) {
      if (line.find("__syncthreads()") == std::string::npos) continue;
      const std::string barrier = text(file.path().string(), ":", number);
      if (!anyFails(casesByBarrier[barrier], barrier)) throw std::runtime_error("no case needs " + barrier);
      ++found;
    }
  }
  EXPECT(found > 0 && found == static_cast<int>(casesByBarrier.size()));
  std::printf("The cases caught the removal of each of %d barriers\n", found);
});

}  // namespace
}  // namespace whorl::tests

#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace whorl {

// Reaches JavaScript as a WhorlError with the same code.
class Error : public std::runtime_error {
 public:
  Error(const char* code, const std::string& message) : std::runtime_error(message), code_(code) {}
  const char* code() const { return code_; }

 private:
  const char* code_;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  joined.precision(16);
  (joined << ... << parts);
  return joined.str();
}

inline size_t megabytes(size_t bytes) { return (bytes + 999999) / 1000000; }

class OutOfMemory : public Error {
 public:
  // `shortage` goes on from the megabytes, as in "of memory are needed, and ...".
  OutOfMemory(size_t neededBytes, const std::string& shortage)
      : Error("OUT_OF_MEMORY", text("At least ", megabytes(neededBytes), " MB ", shortage)), shortage_(shortage) {}

  // For a caller who knows what the allocations after the failed one would have come to.
  OutOfMemory needing(size_t bytes) const { return {bytes, shortage_}; }

 private:
  std::string shortage_;
};

template <class Actual>
Error invalidArgument(const std::string& parameter, const std::string& expected, const Actual& actual) {
  return Error("INVALID_ARGUMENT", text(parameter, " must be ", expected, "; got ", actual));
}

}  // namespace whorl

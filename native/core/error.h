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

template <class Actual>
Error invalidArgument(const std::string& parameter, const std::string& expected, const Actual& actual) {
  return Error("INVALID_ARGUMENT", text(parameter, " must be ", expected, "; got ", actual));
}

}  // namespace whorl

// Faults for the sanitizers to find, one in each module that is compiled from this.
#include <climits>
#include <vector>

[[gnu::constructor]] static void misbehave() {
  volatile int four = 4;
#ifdef OVERRUN
  std::vector<int> numbers(4);
  four = numbers.data()[four];
#else
  four = four + INT_MAX;
#endif
}

// The streams and locales of libc++: see libcxx.cpp. They only word messages, and are built for size.

#include "libcxx/src/ios.cpp"
#include "libcxx/src/ios.instantiations.cpp"
#include "libcxx/src/locale.cpp"

#ifdef _WIN32
#include "libcxx/src/support/win32/locale_win32.cpp"
#include "libcxx/src/support/win32/support.cpp"
#endif

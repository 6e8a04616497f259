// Exceptions, casts and `new` for the prebuilt binaries: see libcxx.cpp.

#include "libcxxabi/src/abort_message.cpp"
#include "libcxxabi/src/cxa_aux_runtime.cpp"
#include "libcxxabi/src/cxa_default_handlers.cpp"
#include "libcxxabi/src/cxa_exception.cpp"
#include "libcxxabi/src/cxa_exception_storage.cpp"
#include "libcxxabi/src/cxa_guard.cpp"
#include "libcxxabi/src/cxa_handlers.cpp"
#include "libcxxabi/src/cxa_personality.cpp"
#include "libcxxabi/src/cxa_virtual.cpp"
#include "libcxxabi/src/fallback_malloc.cpp"
#include "libcxxabi/src/private_typeinfo.cpp"
#include "libcxxabi/src/stdlib_exception.cpp"
#include "libcxxabi/src/stdlib_new_delete.cpp"
#include "libcxxabi/src/stdlib_stdexcept.cpp"
#include "libcxxabi/src/stdlib_typeinfo.cpp"

// These two declare their classes afresh, so they cannot follow <mutex>.
#include "libcxx/src/condition_variable_destructor.cpp"
#include "libcxx/src/mutex_destructor.cpp"

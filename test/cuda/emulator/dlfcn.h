#pragma once

// Stands in for the system's header, so that the only library to be found is the cuBLAS of cublas.cpp.
#define RTLD_NOW 2
#define RTLD_LOCAL 0
#define dlopen emulator::openLibrary
#define dlsym emulator::findSymbol
#define dlerror() "no such library or symbol"

namespace emulator {

void* openLibrary(const char* name, int flags);
void* findSymbol(void* library, const char* name);

}  // namespace emulator

# The CUDA addon. It links the runtime statically, and so needs only the driver.

# Machine code also runs on later GPUs of its generation, and the PTX of the oldest on any other.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 86-real 89-real 90-real 100-real 120-real)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
# CMake knows these only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# As on the CPU, a multiply and an add are fused only where the source says so.
set(nvcc_flags --fmad=false -Xcompiler=-ffp-contract=off,-Wall,-Wextra -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(WHORL_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings -Xcompiler=-Werror -Xptxas=--warning-as-error)
endif()

add_addon(whorl-cuda native/bindings/cuda_platform.cpp ${cuda_host_sources} ${cuda_kernels})
# Line numbers cost no speed, and compute-sanitizer's reports need them.
target_compile_options(whorl-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags};-lineinfo;-Xfatbin=-compress-all>")
target_include_directories(whorl-cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# Node would unload it, and the runtime with it, when a worker thread that was its only user ends.
target_link_options(whorl-cuda PRIVATE -Wl,-z,nodelete)
target_link_libraries(whorl-cuda PRIVATE ${CMAKE_DL_LIBS})

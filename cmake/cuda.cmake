# pp_cuda.so, which the program loads when a GPU is asked for. nvcc compiles only the kernels.
# Only beside that nvcc: FindCUDAToolkit would take the libraries of any other toolkit on the machine.
file(REAL_PATH ${PINTPOT_NVCC} cuda_root)
cmake_path(GET cuda_root PARENT_PATH cuda_root)
cmake_path(GET cuda_root PARENT_PATH cuda_root)
file(GLOB cuda_targets ${cuda_root}/targets/*)
set(beside_nvcc PATHS ${cuda_targets} ${cuda_root} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(cuda_headers cublasLt.h PATH_SUFFIXES include ${beside_nvcc})
find_library(cuda_runtime cudart_static PATH_SUFFIXES lib lib64 ${beside_nvcc})
find_library(cublas_library cublasLt PATH_SUFFIXES lib lib64 ${beside_nvcc})
execute_process(COMMAND ${PINTPOT_NVCC} --list-gpu-code OUTPUT_VARIABLE known_gpus COMMAND_ERROR_IS_FATAL ANY)

# A GPU runs the code of an older one of its generation. The driver compiles the last for GPUs that are newer still.
set(architectures 75 80 90 100 120)
if(known_gpus MATCHES sm_70)
  list(PREPEND architectures 70)
else()
  set(compression --compress-mode=size)  # Only with CUDA 13, since older drivers for 12 cannot read it.
endif()
set(PINTPOT_CUDA_ARCHITECTURES "" CACHE STRING "Compute capabilities to build for, such as 75;86 (default: all)")
if(PINTPOT_CUDA_ARCHITECTURES)
  set(architectures ${PINTPOT_CUDA_ARCHITECTURES})
endif()
list(GET architectures -1 newest)
list(TRANSFORM architectures REPLACE ".+" "--generate-code=arch=compute_\\0,code=sm_\\0")

set(module_folder ${PROJECT_SOURCE_DIR}/src/backends/cuda/module)
add_library(cuda_driver OBJECT ${module_folder}/driver.cpp ${module_folder}/cublas_matmul.cpp)
target_include_directories(cuda_driver PUBLIC include src)
target_include_directories(cuda_driver SYSTEM PUBLIC ${cuda_headers})
target_link_options(cuda_driver INTERFACE -static-libstdc++ -static-libgcc LINKER:--no-undefined
                    LINKER:--version-script=${module_folder}/exports.map)
# The dev preset runs the kernels only on the stand-in.
if(PINTPOT_DEV)
  return()
endif()

add_custom_command(
  OUTPUT cuda_kernels.o
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${PINTPOT_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2
          --expt-relaxed-constexpr --fmad=false --threads=0 --Werror=all-warnings -Wno-deprecated-gpu-targets
          ${architectures} --generate-code=arch=compute_${newest},code=compute_${newest} ${compression}
          -Xcompiler=-fPIC,-fvisibility=hidden -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
          -MD -MF cuda_kernels.d -c ${module_folder}/kernels.cu -o cuda_kernels.o
  DEPENDS ${module_folder}/kernels.cu
  DEPFILE cuda_kernels.d
  COMMENT "Compiling the CUDA kernels")

add_library(pp_cuda MODULE cuda_kernels.o)
target_link_libraries(pp_cuda PRIVATE cuda_driver ${cuda_runtime} ${cublas_library} Threads::Threads rt ${CMAKE_DL_LIBS})
target_link_options(pp_cuda PRIVATE LINKER:--allow-shlib-undefined,--strip-all)
set_target_properties(pp_cuda PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${library_folder})
add_dependencies(pp_cuda library_copies)
# Copying the libraries again empties the folder.
set_target_properties(pp_cuda PROPERTIES LINK_DEPENDS "${linked_paths}")

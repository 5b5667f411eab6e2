cmake_minimum_required(VERSION 4.0)
project(pintpot VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
# One set of objects serves the command and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Otherwise the flag is there only from the second configuration on, and everything is compiled again.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(text REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)
include(cmake/libraries.cmake)

# No contraction: a fused multiply-add that the compiler chooses in one tile and not in another would change bits.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off -ffunction-sections)
# Every mapped library counts against the memory budget.
add_link_options(-Wl,--as-needed,--gc-sections)

if(PINTPOT_DEV)
  include(cmake/dev.cmake)
endif()

# Most of a file's compile time goes to the standard library and JSON, so a folder's files are compiled as one.
# Kernels stay apart: Highway includes each of them again for every instruction set.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  if(PINTPOT_DEV AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM precompiled)
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "/src/backends/cpu/")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.cpp)
# The jobs are a library of their own, so that the sanitizer's build of the unit tests can leave most of them out.
file(GLOB_RECURSE job_sources CONFIGURE_DEPENDS src/jobs/*.cpp src/setup/*.cpp src/generate/*.cpp src/train/*.cpp src/convert/*.cpp)
list(FILTER job_sources EXCLUDE REGEX "/(open_rows|python_calls|resources)\\.cpp$")
list(REMOVE_ITEM engine_sources ${job_sources})
list(FILTER engine_sources EXCLUDE REGEX "/src/backends/cuda/module/")
add_library(engine STATIC ${engine_sources})
add_library(jobs STATIC ${job_sources})
compile_by_folder(engine)
compile_by_folder(jobs)
target_link_libraries(jobs PUBLIC engine)
target_include_directories(engine PUBLIC include src)
target_link_libraries(engine PUBLIC libraries nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/util/version.cpp PROPERTIES COMPILE_DEFINITIONS PINTPOT_VERSION="${PROJECT_VERSION}")

# The script that talks to huggingface_hub, as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/jobs/upload/upload.py)
file(READ src/jobs/upload/upload.py upload_script)
file(CONFIGURE OUTPUT generated/upload_script.inc CONTENT "R\"python(@upload_script@)python\"\n" @ONLY)
set_source_files_properties(src/jobs/upload/upload.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_BINARY_DIR}/generated)

# Asio and Beast are headers only.
find_path(boost_folder boost/beast.hpp REQUIRED)
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS server/*.cpp)
add_library(server STATIC ${server_sources})
compile_by_folder(server)
target_compile_options(server PRIVATE $<$<CONFIG:Release>:-Os>)
target_include_directories(server PUBLIC server)
target_include_directories(server SYSTEM PRIVATE ${boost_folder})
target_link_libraries(server PUBLIC jobs)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(pintpot ${cli_sources})
compile_by_folder(pintpot)
target_link_libraries(pintpot PRIVATE server jobs CLI11::CLI11 indicators::indicators)

add_subdirectory(python)
if(PINTPOT_NVCC)
  include(cmake/cuda.cmake)
endif()
include(cmake/install.cmake)

find_package(GTest CONFIG REQUIRED)
file(GLOB unit_test_sources CONFIGURE_DEPENDS tests/unit/*.cpp tests/ops/*_test.cpp)
add_executable(unit_tests EXCLUDE_FROM_ALL ${unit_test_sources})
compile_by_folder(unit_tests)
target_link_libraries(unit_tests PRIVATE engine GTest::gtest_main)

add_library(no_direct_io MODULE EXCLUDE_FROM_ALL tests/support/no_direct_io.cpp)
add_library(faulty_io MODULE EXCLUDE_FROM_ALL tests/support/faulty_io.cpp)
set_target_properties(no_direct_io faulty_io PROPERTIES CXX_VISIBILITY_PRESET default)

# Each probe is a small program that lets the Python tests compare one layer with its reference.
add_custom_target(test_programs DEPENDS unit_tests no_direct_io faulty_io)
file(GLOB probe_sources CONFIGURE_DEPENDS tests/support/probes/*.cpp)
foreach(source ${probe_sources})
  cmake_path(GET source STEM probe)
  add_executable(${probe} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${probe} PRIVATE jobs)
  add_dependencies(test_programs ${probe})
endforeach()

find_package(benchmark CONFIG REQUIRED)
file(GLOB kernel_benchmark_sources CONFIGURE_DEPENDS bench/kernels/*.cpp)
add_executable(kernel_benchmarks EXCLUDE_FROM_ALL ${kernel_benchmark_sources})
target_link_libraries(kernel_benchmarks PRIVATE engine benchmark::benchmark_main)

if(TARGET cuda_driver)
  # The real driver on a stand-in for CUDA, which runs the kernels on the CPU.
  file(GLOB test_gpu_sources CONFIGURE_DEPENDS tests/support/gpu/*.cpp)
  add_library(test_gpu MODULE EXCLUDE_FROM_ALL ${test_gpu_sources})
  target_link_libraries(test_gpu PRIVATE cuda_driver)
  target_compile_options(test_gpu PRIVATE -march=native $<$<BOOL:${PINTPOT_DEV}>:-O1>)
  add_executable(gpu_tests EXCLUDE_FROM_ALL tests/ops/gpu_tests.cpp tests/ops/ops_test.cpp)
  target_compile_definitions(gpu_tests PRIVATE PINTPOT_TEST_ON_GPU)
  target_link_libraries(gpu_tests PRIVATE engine GTest::gtest_main)
  add_dependencies(test_programs test_gpu gpu_tests)
endif()

if(PINTPOT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

# The dev preset parses the standard library and JSON once, and optimizes only the kernels.
add_compile_options(-fPIC)  # For programs too, since they reuse what was compiled for libraries.
file(CONFIGURE OUTPUT generated/precompiled.cpp CONTENT "")
add_library(precompiled OBJECT ${CMAKE_BINARY_DIR}/generated/precompiled.cpp)
target_precompile_headers(precompiled PRIVATE cmake/precompiled.h)
target_link_libraries(precompiled PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp)
set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)

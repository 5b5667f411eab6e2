# The readers of files alone, without the kernels and the jobs, under libFuzzer.
set(parser_sources ${engine_sources})
list(FILTER parser_sources INCLUDE REGEX "/src/(util|os|tensor|checkpoint|text|data)/|/python_calls\\.cpp$")
list(FILTER parser_sources EXCLUDE REGEX "/src/checkpoint/adapter/")
add_library(parsers STATIC ${parser_sources})
compile_by_folder(parsers)
target_include_directories(parsers PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(parsers PRIVATE PINTPOT_VERSION="${PROJECT_VERSION}")
# The toolchain's own libraries: the private copies are for programs that get installed.
target_link_libraries(parsers PUBLIC PkgConfig::text ${yaml_archive} nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(fuzz main.cpp)
target_link_libraries(fuzz PRIVATE parsers)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)

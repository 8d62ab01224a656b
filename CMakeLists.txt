cmake_minimum_required(VERSION 3.22)
project(kiln VERSION 0.1.0 LANGUAGES C)

option(KILN_TESTS "Build the C tests, which need cmocka and a C++ compiler" OFF)
option(KILN_PYTHON "Build the Python package, which needs nanobind and a C++ compiler" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE -O2) # assertions stay on
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers -fno-strict-aliasing -fno-math-errno
                    $<$<BOOL:${KILN_WERROR}>:-Werror>)
if(KILN_SANITIZE)
    # -Og and no forced inlining keep the build short. The instrumented code gives GCC false alarms about unset arrays.
    add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -Og
                        -Dalways_inline=unused $<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
    add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

add_subdirectory(src)
add_subdirectory(compat)
add_subdirectory(cli)
add_subdirectory(examples)
include(cmake/package.cmake)

if(KILN_PYTHON)
    add_subdirectory(python)
endif()

if(KILN_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()

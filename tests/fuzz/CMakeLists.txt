# With libFuzzer these are what `make fuzz` runs. Otherwise each is a test: a fixed set of mutations of its seeds.
enable_language(CXX)

# Clang takes minutes over unrolled and instrumented vector loops, whose coverage would guide the search little.
if(KILN_SANITIZE MATCHES fuzzer)
    file(GLOB_RECURSE vector_sources ${PROJECT_SOURCE_DIR}/src/*.isa.c ${PROJECT_SOURCE_DIR}/src/*.dots.c)
    set_property(SOURCE ${vector_sources} DIRECTORY ${PROJECT_SOURCE_DIR}/src APPEND
                 PROPERTY COMPILE_OPTIONS -O0 -fno-sanitize=fuzzer-no-link)
endif()

function(add_fuzzer name runs)
    cmake_parse_arguments(PARSE_ARGV 2 the "" "" "SOURCES;LIBRARIES;SEEDS")
    add_executable(fuzz_${name} ${the_SOURCES})
    target_include_directories(fuzz_${name} PRIVATE .. $<TARGET_PROPERTY:kiln_settings,INTERFACE_INCLUDE_DIRECTORIES>)
    target_link_libraries(fuzz_${name} PRIVATE ${the_LIBRARIES})
    file(GLOB seeds seeds/${name}/* ${the_SEEDS})
    if(KILN_SANITIZE MATCHES fuzzer)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        file(COPY ${seeds} DESTINATION ${PROJECT_BINARY_DIR}/corpus/${name})
        return()
    endif()
    target_sources(fuzz_${name} PRIVATE mutate.c)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${runs} ${seeds})
    set_tests_properties(fuzz_${name} PROPERTIES ENVIRONMENT
                         "KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/no-cache;MIOPEN_LOG_LEVEL=1;OMP_NUM_THREADS=1")
endfunction()

file(GLOB driver_sources ${PROJECT_SOURCE_DIR}/cli/driver/*.c ${PROJECT_SOURCE_DIR}/cli/common.c)
add_fuzzer(description 2000 SOURCES description.c LIBRARIES test_support)
add_fuzzer(tuning 1000 SOURCES tuning.c LIBRARIES test_support SEEDS ../data/tuning-v1.txt)
add_fuzzer(cache 1000 SOURCES cache.c LIBRARIES test_support)
add_fuzzer(driver 2000 SOURCES driver.c ${driver_sources} LIBRARIES kiln SEEDS ../data/miopen.log)
add_fuzzer(solution 2000 SOURCES solution.c honest.c LIBRARIES MIOpen kiln ${CMAKE_DL_LIBS} SEEDS ../data/*.solution)
add_fuzzer(calls 1000 SOURCES calls.c honest.c LIBRARIES miopen_script MIOpen kiln ${CMAKE_DL_LIBS})

# It gives enums values that C allows and C++ does not, and instrumenting its templates would only take time.
add_library(miopen_script STATIC script.cpp)
target_include_directories(miopen_script PRIVATE .. ${PROJECT_SOURCE_DIR}/include
                           $<TARGET_PROPERTY:MIOpen,INTERFACE_INCLUDE_DIRECTORIES>
                           $<TARGET_PROPERTY:amdhip64,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(miopen_script PRIVATE -O0 -fno-sanitize=all)
set_target_properties(miopen_script PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)

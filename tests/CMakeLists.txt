# Each test_*.c here is one cmocka program, linked with the library's internals and with support/.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(test_support PRIVATE PROGRAMS_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(test_support PUBLIC kiln_static ${CMOCKA_LIBRARY})
# Sanitizers and shadow stacks cannot follow a switch between fibers.
set_source_files_properties(support/fibers.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS test_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endforeach()

# The self-test on any device, simulated ones included, with every setting on the command line.
add_executable(sweep sweep.c)
target_link_libraries(sweep PRIVATE test_support)

# faulty_kiln is the command with solvers that are wrong on purpose.
file(GLOB cli_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.c)
add_executable(faulty_kiln faulty_kiln.c ${cli_sources})
target_link_libraries(faulty_kiln PRIVATE test_support)
add_dependencies(test_command kiln_cli faulty_kiln)
add_dependencies(test_examples conv train)

add_subdirectory(miopen)

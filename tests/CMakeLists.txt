# Each test_*.c here is one cmocka program, linked with the library's internals and with support/.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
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

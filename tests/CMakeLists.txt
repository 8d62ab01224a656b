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

add_executable(planning ${PROJECT_SOURCE_DIR}/bench/planning.c)
target_link_libraries(planning PRIVATE test_support)

function(add_sweep name labels environment)
    add_test(NAME sweep_${name} COMMAND sweep ${ARGN})
    set_tests_properties(sweep_${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77
                         ENVIRONMENT "KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache;${environment}")
endfunction()

if(CMAKE_CROSSCOMPILING) # under an emulator, so one candidate of each problem
    foreach(run conv:60 pooling:30 attention:16 gqa:6 rnn:24 lrn:4 activation:16 bias:16 softmax:16 reduce:16
                arithmetic:16 dropout:16 batch_norm:16 ctc:8 merge:8 gqa_softmax:8)
        string(REPLACE : ";" arguments ${run})
        list(GET arguments 0 family)
        add_sweep(${family}_neon "" "KILN_ISA=neon;OMP_NUM_THREADS=2" cpu ${arguments} 2000 1)
    endforeach()
    return() # the rest needs a GPU's compiler or C++, or starts other programs
elseif(KILN_SANITIZE) # a problem takes several times as long
    set(problems 30)
else()
    set(problems 120)
    add_sweep(portable "" "KILN_ISA=portable;OMP_NUM_THREADS=1" cpu all 60 1000)
endif()
add_sweep(avx2 "" "KILN_ISA=avx2;OMP_NUM_THREADS=3" cpu all ${problems} 2000)
add_sweep(widest "" "KILN_ISA=amx;OMP_NUM_THREADS=2" cpu all ${problems} 3030)
add_sweep(cuda kernels "" cuda all 0 0 2)

# One candidate of each problem on the simulated GPU, at both widths. The seeds must reach every solver.
function(add_simulated_sweeps family problems_32 seed_32 problems_64 seed_64)
    add_sweep(${family}_sim32 kernels OMP_NUM_THREADS=1 sim:32 ${family} ${problems_32} ${seed_32} 1)
    add_sweep(${family}_sim64 kernels OMP_NUM_THREADS=1 sim:64 ${family} ${problems_64} ${seed_64} 1)
endfunction()

add_simulated_sweeps(conv 50 0 25 1000)
add_simulated_sweeps(activation 8 0 4 1000)
add_simulated_sweeps(bias 4 0 3 1000)
add_simulated_sweeps(softmax 5 0 3 1000)
add_simulated_sweeps(reduce 5 0 3 1000)
add_simulated_sweeps(arithmetic 4 10 2 1000)
add_simulated_sweeps(dropout 3 10 2 1000)
add_simulated_sweeps(batch_norm 5 0 3 1000)
add_simulated_sweeps(pooling 8 2 5 1008)
add_simulated_sweeps(lrn 4 0 2 1000)
add_simulated_sweeps(ctc 2 0 1 1000)
add_simulated_sweeps(attention 4 0 3 1000)
add_simulated_sweeps(gqa 1 0 1 1000)
add_simulated_sweeps(gqa_softmax 3 0 2 1000)
add_simulated_sweeps(merge 2 0 1 1000)
add_simulated_sweeps(rnn 5 0 4 1000)

# The families that multiply tiles, on the other layouts of fragments.
set(seed 2000)
foreach(model gfx11 gfx12 fma32 fma64)
    math(EXPR seed "${seed} + 100")
    add_sweep(conv_${model} kernels OMP_NUM_THREADS=1 sim:${model} conv 8 ${seed} 1)
    add_sweep(attention_${model} kernels OMP_NUM_THREADS=1 sim:${model} attention 3 ${seed} 1)
    add_sweep(rnn_${model} kernels OMP_NUM_THREADS=1 sim:${model} rnn 2 ${seed} 1)
endforeach()
set_tests_properties(test_attention_gpu test_attention_hopper test_rnn_gpu test_sizes PROPERTIES LABELS kernels)
set_tests_properties(test_conv_gpu test_conv_hopper test_conv_narrow PROPERTIES LABELS kernels)

add_executable(targets targets.c)
target_link_libraries(targets PRIVATE test_support)
foreach(target sm:75 sm:80 sm:89 sm:90 sm:120 gfx:90a gfx:942 gfx:1030 gfx:1100 gfx:1201 sim:32 sim:64)
    add_test(NAME target_${target} COMMAND targets ${target})
    set_tests_properties(target_${target} PROPERTIES LABELS kernels SKIP_RETURN_CODE 77
                         ENVIRONMENT "KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache;OMP_NUM_THREADS=1")
endforeach()

foreach(vendor cuda hip)
    add_test(NAME headers_${vendor} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers/check.sh ${vendor}.cpp)
    set_tests_properties(headers_${vendor} PROPERTIES LABELS kernels SKIP_RETURN_CODE 77)
endforeach()
add_subdirectory(rocm)

# faulty_kiln is the command with solvers that are wrong on purpose.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.c)
add_executable(faulty_kiln faulty_kiln.c ${cli_sources})
target_link_libraries(faulty_kiln PRIVATE test_support)
add_dependencies(test_command kiln_cli faulty_kiln)
add_dependencies(test_driver kiln_cli faulty_kiln miopen_train)
add_dependencies(test_examples conv decode train)

if(NOT KILN_SANITIZE)
    add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/check.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
endif()

add_subdirectory(miopen)
add_subdirectory(fuzz)

add_executable(edges edges.c)
target_link_libraries(edges PRIVATE test_support)

function(add_edges name labels)
    add_test(NAME edges_${name} COMMAND edges ${ARGN})
    set_tests_properties(edges_${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77
                         ENVIRONMENT KILN_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endfunction()

add_edges(far31 "" cpu f32 passes.txt far31)
add_edges(far32 "" cpu bf16 passes.txt far32)
if(NOT KILN_SANITIZE)
    add_edges(rows "" cpu f16 passes.txt 65537 "!(*depthwise*|*columns|bias.backward|batch_norm.[tb]*|attention.[fbd]*|gqa.step)")
    add_edges(pieces kernels sim:32 f16 pieces.txt 0)
    add_edges(reported "" cpu f32 reported.txt 0 "!(huge.*)")
endif()

# Only `ctest -C huge` runs these. A problem that needs more than half of the device's memory is skipped.
# GPU kernels count in 32 bits up to 2000000000.
foreach(device cpu cuda)
    foreach(run passes.txt:65535 passes.txt:65537 passes.txt:far32 passes.txt:below30 passes.txt:below2000000000
                passes.txt:below31 passes.txt:below32 passes.txt:above32 reported.txt:0 pieces.txt:0)
        string(REPLACE : ";" arguments ${run})
        add_test(NAME huge:${device}:${run} CONFIGURATIONS huge COMMAND edges ${device} f16 ${arguments})
        set_tests_properties(huge:${device}:${run} PROPERTIES LABELS huge SKIP_RETURN_CODE 77)
    endforeach()
endforeach()

add_test(NAME huge:cpu:heads CONFIGURATIONS huge COMMAND edges cpu f16 vast.txt above31 attention.heads.tiny)
add_test(NAME huge:sim:far32 CONFIGURATIONS huge COMMAND edges sim:32 f16 passes.txt far32)
set_tests_properties(huge:cpu:heads huge:sim:far32 PROPERTIES LABELS huge)

add_executable(released_abi abi/released.c)
target_link_libraries(released_abi PRIVATE kiln amdhip64 ${CMAKE_DL_LIBS})
add_test(NAME released_abi COMMAND released_abi ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_subdirectory(faults)

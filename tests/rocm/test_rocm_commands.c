/* How the command finds ROCm, and what it says: on the double, beside the stand-in, and on AMD's real libraries. */
#include "support/scratch.h"
#include "support/testing.h"

#include <stdlib.h>
#include <unistd.h>

/* The double's kernels are kept from one test to the next. */
#define ON_DOUBLE "env -u KILN_HIPRTC KILN_CACHE_DIR=" DOUBLE_DIR "/cache ROCM_PATH=" DOUBLE_DIR " "
#define STAND_INS LIBRARY_DIR "/kiln/compat"
#define ON_REAL "ROCM_PATH=${KILN_HIPRTC%/lib/*} "

static void need_real_rocm(void) {
    const char *hiprtc = getenv("KILN_HIPRTC");
    if (!hiprtc || !*hiprtc) skip();
}

static void info_and_selftest_report_the_gpu(void **state) {
    (void)state;
    assert_shell(ON_DOUBLE "kiln info", 0, "hip:1       Double RX\n  ISA       gfx1100");
    assert_shell(ON_DOUBLE "HSA_OVERRIDE_GFX_VERSION=9.4.2 kiln selftest -d hip -f bias -n 1 -s 1 -c 1 >report", 0, "");
    static const char *const facts[] = {"system      Linux",
                                        "options     --seed 1 --candidates 1 --problems 1 --family bias",
                                        "HSA_OVERRIDE_GFX_VERSION=9.4.2",
                                        "driver    HIP runtime 6.4.12345",
                                        "compiler  hipRTC 6",
                                        "matrices  MFMA, checked against plain FMA",
                                        "1 passed, 0 failed"};
    for (int i = 0; i < COUNT(facts); i++) assert_shell("cat report", 0, facts[i]);
    assert_shell(ON_DOUBLE "KILN_MATRIX_UNIT=0 KILN_LOG=1 kiln info", 0,
                 "kiln: hip:0 (Double MI, gfx942) uses plain FMA in place of MFMA: KILN_MATRIX_UNIT is 0");
}

static void the_stand_in_is_never_taken_for_rocm(void **state) {
    (void)state;
    assert_shell(ON_DOUBLE "LD_PRELOAD=" STAND_INS
                           "/libamdhip64.so.6 timeout 60 kiln selftest -d hip:1 -f bias -n 1 -s 1 -c 1",
                 0, "Double RX");
    if (strstr(shell("kiln info")->output, "HIP runtime")) skip(); /* this machine has ROCm */
    assert_shell("LD_LIBRARY_PATH=" STAND_INS " kiln info", 0, "hip:0       not usable: ROCm is not installed");
    assert_shell("LD_PRELOAD=" STAND_INS "/libamdhip64.so.6 kiln info", 0, "not usable: ROCm is not installed");
}

static void a_broken_installation_is_named(void **state) {
    (void)state;
    assert_shell(ON_DOUBLE "KILN_HIPRTC=/nowhere.so kiln info", 0, "hipRTC is not usable (/nowhere.so");
    assert_shell("mkdir lib && cc -shared -xc /dev/null -o lib/libamdhip64.so.6 && ROCM_PATH=. kiln info", 0,
                 "the HIP runtime lacks hipGetDevicePropertiesR0600; update ROCm");
}

static void run_leaves_the_real_runtime_in_place(void **state) {
    (void)state;
    assert_shell(ON_DOUBLE "kiln run sh -c 'ls ${LD_LIBRARY_PATH%%:*}' | xargs -I_ echo [_] | tr -d '\\n'; echo .", 0,
                 "[libMIOpen.so][libMIOpen.so.1].");
    assert_shell(ON_DOUBLE "kiln run --preload sh -c 'echo [${LD_PRELOAD##*/kiln/}]'", 0, "[rocm/libMIOpen.so.1]");
    assert_shell(ON_DOUBLE "kiln run --device cpu printenv LD_LIBRARY_PATH", 0, "/kiln/compat");
}

static void the_real_runtime_without_a_gpu_says_so(void **state) {
    (void)state;
    need_real_rocm();
    if (!access("/dev/kfd", F_OK)) skip();
    assert_shell(ON_REAL "kiln info", 0, " is installed, but finds no AMD GPU");
    assert_shell(ON_REAL "LD_PRELOAD=" STAND_INS "/libamdhip64.so.6 kiln info", 0,
                 " is installed, but finds no AMD GPU");
}

static void compile_needs_no_gpu(void **state) {
    (void)state;
    assert_shell("kiln compile --target gfx9 -", 2, "such as sm_90 or gfx942");
    need_real_rocm();
    assert_shell("echo MIOpenDriver activ -n 2 -c 8 -H 6 -W 5 -m 3 --forw 1 >log; kiln compile -b -t gfx942:xnack- log",
                 0, "Compiled 1 of 1 problems");
    assert_shell("kiln cache", 0, "kernels  5 files"); /* four of them check the matrix unit */
    assert_shell("kiln compile --target gfx9999 log", 1, "does not know gfx9999");
    if (strstr(shell("/sbin/ldconfig -p | grep comgr")->output, "libamd_comgr")) return;
    assert_shell("cp $KILN_HIPRTC alone.so; KILN_HIPRTC=./alone.so kiln compile --target gfx942 log", 1,
                 "found no libamd_comgr");
}

int main(void) {
    unsetenv("KILN_DEVICE"), unsetenv("KILN_MATRIX_UNIT");
    const struct CMUnitTest tests[] = {
        scratch_test(info_and_selftest_report_the_gpu),       scratch_test(the_stand_in_is_never_taken_for_rocm),
        scratch_test(a_broken_installation_is_named),         scratch_test(run_leaves_the_real_runtime_in_place),
        scratch_test(the_real_runtime_without_a_gpu_says_so), scratch_test(compile_needs_no_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

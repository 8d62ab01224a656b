/* The commands that read MIOpenDriver's arguments, `kiln cache` and `kiln run`, as a user runs them. */
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>

#define LOG TESTS_DIR "/data/miopen.log"
#define SMALL_CONV "conv -n 2 -c 4 -H 6 -W 5 -k 8"

/* Each is as AMD's library logs it or its driver takes it, with a part of the problem that it must become. */
static void commands_become_their_problems(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p "
         "1 -q 0 -u 2 -v 1 -l 1 -j 2 --in_layout NHWC --out_layout NHWC -m conv -g 2 -F 2 -t 1 -S 107'",
         "conv.1 dx=f16[2,4,9,8]/[288,1,32,4] w=f16[6,2,3,2]/[12,6,2,1] dy=f16[2,6,5,6]/[180,1,36,6]"},
        {"./bin/MIOpenDriver convbfp16 -n 2 -c 4 --in_d 3 -H 4 -W 5 -k 3 --fil_d 2 --spatial_dim 3 -m trans -g 2 -F 4",
         "y=bf16[2,6,4,6,7]"},
        {"convint8 -n 2 -c 4 -H 7 -W 8 -k 4 -u 2 -v 2 -z same -V 0 -i 1", "y=i32[2,4,4,3]"},
        {SMALL_CONV " -b 1 -F 1 -s 1", "forward bias"},
        {"activ -n 2 -H 3 -W 3 -m 2 --forw 2 -A 0.5 -B 2",
         " y=f32[2,3,3,3]/[27,9,3,1] dy=f32[2,3,3,3]/[27,9,3,1] function=2"},
        {"softmaxfp16 -n 2 -c 5 -H 2 -W 3 -F 0 -a 2 -m 0 -A 1 -B 0", "softmax.1 dx=f16[2,5,2,3]"},
        {"pool -M 1 --input 2x3x20x20,1200x1x60x3 -y 3 -x 2 -p 1 -q 0 -v 2 -u 3 -m max -F 0 -t 1",
         "indices=u16[2,3,10,7]"},
        {"poolfp16 -M 0 -n 2 -c 3 -H 7 -W 9 -y 3 -x 3 -p 0 -q 0 -v 2 -u 2 -m max -F 2 -t 1", "dy=f16[2,3,3,4]"},
        {"pool --input 1x2x4x6 --output 1x2x2x3 -v 2 -u 2 -F 1", "y=f32[1,2,2,3]"},
        {"bnorm -n 2 -c 3 -H 2 -W 2 -M 1 --forw 1 -b 0 -s 1 -r 1 --tuning_policy 4", "scale=f32[1,3,1,1]"},
        {"poolfp16 -W 2x3x4x5x6,NDHWC -Z 2 -s 2 -m avg_in -F 1", "y=f16[2,3,2,3,4]/[72,1,36,12,3]"},
        {"bnormfp16fp32 -n 2 -c 3 -H 4 -W 5 -m 1 --forw 0 -b 1 -r 1 --layout NHWC", "x=f16[2,3,4,5]/[60,1,15,3]"},
        {"bnormbfp16 -n 2 -c 3 -D 2 -H 4 -W 5 -m 0 --forw 2 -b 0 -s 1 --layout NCDHW",
         "batch_norm.1 x=bf16[2,3,2,4,5]"},
        {"rnn -n 3,3,1 -W 5 -H 4 -l 2 -b 1 -m lstm -p 0 -r 1 -q 0 -k 3 -c 0 -F 0 -t 1 -w 1 -U 1 -P 0.25 -L 7 -M 0",
         "y=f32[7,8]"},
        {"rnn_seqfp16 -n 2 -W 5 -H 4 -m gru -k 3 -K 2,3 -I 3 -c 1", "x=f16[3,2,5]/[5,15,1]"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        char command[512];
        snprintf(command, sizeof command, "KILN_LOG=1 kiln driver -d cpu %s", cases[i][0]);
        assert_shell(command, 0, cases[i][1]);
    }
}

static void the_driver_ranks_and_reports(void **state) {
    (void)state;
    assert_shell("kiln driver " SMALL_CONV, 0, "Verified against");
    assert_shell("kiln driver " SMALL_CONV " -V 0 -F 4", 0, "Not verified");
    assert_shell("faulty_kiln driver " SMALL_CONV " --all -F 1 --device cpu --json >all", 1, "");
    assert_shell("head -n 2 all", 0, "\"command\": \"conv\", \"results\": [\n  {\"pass\": \"forward\", \"choice\": \"");
    assert_shell("grep '\"rank\": 1,' all", 0, "\"ok\": true, \"seconds\": ");
    assert_shell("tail -n 2 all", 0, "\"ok\": false, \"failure\": \"");
    assert_shell("faulty_kiln driver -d cpu " SMALL_CONV " -F 1 -S faulty.nothing", 1,
                 "\"faulty.nothing\" is not on offer");
}

static void a_bad_command_is_explained(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "does not start a command"},
        {"gemm -m 4", "\"gemm\" does not start a command"},
        {"convfp8 -n 1", "\"fp8\" is not a type"},
        {"conv -n", "-n has no value"},
        {"conv --batch 4", "conv has no flag \"--batch\""},
        {"conv -n 4x", "-n (--batchsize) is \"4x\""},
        {"conv -g 0", "-g (--group_count) is \"0\""},
        {"conv -g 2", "3 channels and 32 filters do not both split into 2 groups"},
        {"conv --in_layout NHHC", "\"NHHC\""},
        {"conv -m depthwise", "conv|trans"},
        {"pool --input 2x3x4x5,60x20x5", "--input is"},
        {"pool --input 1x1x9223372036854775807x4 -p 5", "--input is"},
        {"rnn -n 2,3 -k 2", "--batchsize is \"2,3\""},
        {"activ -A one", "must be a number"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        char command[256];
        snprintf(command, sizeof command, "kiln driver %s", cases[i][0]);
        assert_shell(command, 2, cases[i][1]);
    }
}

static void tuning_reads_a_raw_log(void **state) {
    (void)state;
    assert_shell("kiln tune -d cpu " LOG " >clean", 0, "line 5: skipping \"gemm\"");
    assert_shell("grep Tuned clean", 0, "Tuned 3 of 3 problems");
    assert_shell("grep weights clean", 0, "     8  conv ");
    assert_int_equal(scratch_glob("tuning/*", NULL), 3);
    assert_shell("KILN_LOG=1 kiln driver -d cpu " SMALL_CONV " -p 1 -q 1 -F 5 2>&1 | grep -c measured", 1, "0");
    assert_shell("printf '\\357\\273\\277  activ\\t-n 1 \\r\\n\\r\\n`softmax\\302\\240-n 1`' | kiln tune -d cpu -", 0,
                 "Tuned 4 of 4");
    assert_shell("printf 'activ -n 1\\n\\nconv -n -3\\n' | kiln tune -d cpu -", 1, "standard input, line 3: -n");
    assert_shell("echo 'activint8 -n 1' | kiln tune -d cpu -", 1, "line 1: activation");
    assert_shell("printf '\\033[1;32m[rank0] 12:00 MIOpenDriver activ -n 1\\033[0m\\r50%%\\rsoftmax -n 1\\r' | kiln "
                 "tune -d cpu -",
                 0, "Tuned 4 of 4");
    assert_shell("(printf 'activ -n 1\\n%2000000s.\\nactiv -n 1 %2000000s -c 2'; echo) | kiln tune -d cpu -", 1,
                 "line 3: the line has 2000016 bytes, and the limit is 1048576");
    assert_shell("kiln tune /dev/zero", 1, "not UTF-8 text");
    assert_shell("echo hello | kiln tune -", 1, "no usable command");
    assert_shell("iconv -t UTF-16 " LOG " | kiln tune -", 1, "UTF-16");
    assert_shell("kiln tune missing", 1, "missing: No such file");
    assert_shell("kiln tune .", 1, "Is a directory");
    assert_shell("kiln tune", 2, "name a file");
    assert_shell("echo activ -n 1 | KILN_CACHE_DIR=/dev/null/none kiln tune -d cpu -", 1, "nothing was kept");
}

static void compiling_fills_the_cache_and_clearing_empties_it(void **state) {
    (void)state;
    assert_shell("kiln compile -d cpu " LOG, 2, "--target sm_90");
    assert_shell("kiln compile --target gfx9 " LOG, 2, "\"gfx9\"");
    assert_shell("kiln compile --target sm_61 " LOG, 2, "61 is not a compute capability");
    assert_shell("KILN_NVRTC=/nowhere kiln compile --target sm_80 " LOG, 1, "NVRTC is not usable");
    assert_shell("echo activ -F 1 >one; kiln tune -d cpu one; kiln compile --target sm_90a one", 0, "Compiled 1 of 1");
    assert_true(scratch_glob("kernels/*", NULL) > 0);
    assert_shell("KILN_LOG=1 kiln compile --target 9.0 --best one 2>&1 | grep -c 'compiled .* for'", 1, "0");
    assert_shell("echo mine >tuning/notes; kiln cache clear kernels", 0, "kernels  0 files, 0.0 MiB\ntuning   1 file,");
    assert_shell("kiln cache clear >/dev/null; kiln cache; cat tuning/notes", 0, "tuning   0 files, 0.0 MiB\nmine");
    assert_shell("kiln cache empty", 2, "\"empty\" is not show or clear");
    assert_shell("kiln cache clear all", 2, "\"all\" is not kernels or tuning");
}

static void run_hands_over_to_the_program(void **state) {
    (void)state;
    assert_shell("LD_LIBRARY_PATH=/mine kiln run -d cpu -- sh -c 'echo $LD_LIBRARY_PATH $KILN_DEVICE; exit 7'", 7,
                 "/lib/kiln/compat:/mine cpu\n");
    assert_shell("kiln run echo --help -d", 0, "--help -d\n");
    assert_shell("kiln run -- ./absent", 127, "cannot start ./absent");
    assert_shell("kiln run -d abacus true", 2, "\"abacus\" names no device");
    assert_shell("kiln run", 2, "name the program");
}

/* Whatever the example planned, the driver plans from its log. */
static void the_example_learns_and_its_log_replays(void **state) {
    (void)state;
    assert_shell("export KILN_DEVICE=cpu KILN_LOG=1; MIOPEN_ENABLE_LOGGING_CMD=1 miopen_train 2>log && kiln tune log "
                 ">replay 2>&1; echo $?",
                 0, "after 40 steps\n0\n");
    assert_shell(
        "for f in log replay; do sed -En 's/.*planned .* for "
        "((conv|activation|softmax|pooling|batch_norm|rnn)\\.)/\\1/p' $f | sed -E '/^conv/s/ flags.*//; /^rnn/s/ "
        "d?[hc][xy]=[^ ]*//g' | sort -u >$f.problems; done; comm -23 log.problems replay.problems; wc -l <log.problems",
        0, "17\n");
    assert_shell("comm -23 log.problems replay.problems | grep .", 1, "");
}

static void a_copied_cache_runs_the_example_without_a_compiler(void **state) {
    (void)state;
    kiln_device *gpu;
    if (kiln_device_open("cuda", &gpu)) skip();
    kiln_device_close(gpu);
    assert_shell(
        "export KILN_DEVICE=cuda MIOPEN_FIND_MODE=fast; KILN_CACHE_DIR=$PWD/filled miopen_train >first && cp -r filled "
        "copy && KILN_CACHE_DIR=$PWD/copy KILN_NVRTC=/nowhere miopen_train >second && cmp first second && cat second",
        0, "attention   loss");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(commands_become_their_problems),
        scratch_test(the_driver_ranks_and_reports),
        scratch_test(a_bad_command_is_explained),
        scratch_test(tuning_reads_a_raw_log),
        scratch_test(compiling_fills_the_cache_and_clearing_empties_it),
        scratch_test(run_hands_over_to_the_program),
        scratch_test(the_example_learns_and_its_log_replays),
        scratch_test(a_copied_cache_runs_the_example_without_a_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

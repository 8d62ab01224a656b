/* The convolution, decoding and training examples, the last on a tiny data set that is made here. */
#include "core/random.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 28, CLASSES = 10 };

static void append_word(text *t, u32 word) {
    text_append(t, (char[]){(char)(word >> 24), (char)(word >> 16), (char)(word >> 8), (char)word}, 4);
}

/* An image is noise with one bright row, whose place gives its class. */
static void write_set(const char *set, u32 count, u32 side, u32 classes) {
    text images = {0}, labels = {0};
    append_word(&images, 0x803), append_word(&images, count), append_word(&images, side), append_word(&images, side);
    append_word(&labels, 0x801), append_word(&labels, count);
    rng r = {count};
    for (u32 n = 0; n < count; n++) {
        text_append(&labels, &(char){(char)(n % classes)}, 1);
        for (u32 i = 0; i < side * side; i++)
            text_append(&images, &(char){(char)(i / side == 2 * (n % classes) ? 255 : random_between(&r, 0, 100))}, 1);
    }
    file_write(scratch_path("%s-images-idx3-ubyte", set).chars, images.chars, images.length);
    file_write(scratch_path("%s-labels-idx1-ubyte", set).chars, labels.chars, labels.length);
    text_free(&images), text_free(&labels);
}

static void write_data(void) {
    assert_shell("rm -f *-ubyte*", 0, "");
    write_set("train", 150, SIDE, CLASSES);
    write_set("t10k", 70, SIDE, CLASSES);
}

static void the_convolution_finds_the_edge(void **state) {
    (void)state;
    assert_shell("conv", 0, "0 4 4\n");
}

static void decoding_continues_the_prompt(void **state) {
    (void)state;
    assert_shell("decode", 0, "quick brown fox jumps over the lazy dog. The quick brown fox jumps over the lazy dog.");
    /* Only a head that looks back over several bytes can tell which "a" it is at, and later steps need earlier ones'
     * keys. */
    assert_shell("decode 'a1 a2 a3 a4 a5 a1 a2 a3 a4' 41", 0,
                 "a1 a2 a3 a4 a5 a1 a2 a3 a4 a5 a1 a2 a3 a4 a5 a1 a2 a3 a4 a5 a1 a2 a\n");
    assert_shell("decode z 3", 0, "zzzz\n");
}

static void decoding_refuses_bad_input(void **state) {
    (void)state;
    assert_shell("decode ''", 1, "the prompt is empty");
    assert_shell("decode caf\xc3\xa9", 1, "byte 3 of the prompt is not ASCII");
    assert_shell("decode abc 4094", 1, "3 + 4094 tokens do not fit the cache of 4096");
    assert_shell("decode abc 0", 2, "usage: decode [PROMPT [TOKENS]]");
    assert_shell("decode --help", 2, "usage");
}

static double loss_in(const char *output, const char *epoch) {
    const char *line = strstr(output, epoch);
    assert_non_null(line);
    return strtod(strstr(line, "loss ") + strlen("loss "), NULL);
}

static void training_learns_from_plain_and_gzipped_files(void **state) {
    (void)state;
    write_data();
    const shell_result *r = shell("gzip train-images* t10k-labels* && train . 4");
    if (r->status) fail_msg("%s", r->output);
    assert_true(loss_in(r->output, "epoch 4") < loss_in(r->output, "epoch 1") / 4);
    assert_non_null(strstr(r->output, "test accuracy 100.00% on 70 images"));
    assert_null(strchr(r->output, '\r'));
}

static void assert_spoilt_data_refused(const char *spoil, const char *words) {
    write_data();
    assert_shell(spoil, 0, "");
    assert_shell("train .", 1, words);
}

static void bad_data_gets_a_clear_error(void **state) {
    (void)state;
    assert_shell("train nowhere", 1, "nowhere/train-images-idx3-ubyte");
    assert_spoilt_data_refused("rm t10k-labels*", "t10k-labels-idx1-ubyte");
    assert_spoilt_data_refused(": >train-images-idx3-ubyte", "is not an IDX file of images");
    assert_spoilt_data_refused("cp train-images* train-labels*", "is not an IDX file of labels");
    assert_spoilt_data_refused("truncate -s -1 train-images*", "cut short or damaged: it should hold 150 images");
    assert_spoilt_data_refused("echo >>train-labels-idx1-ubyte", "cut short or damaged: it should hold 150 labels");
    assert_spoilt_data_refused("gzip t10k-images* && truncate -s -4 t10k-images*", "cut short or damaged");
    assert_spoilt_data_refused("cp t10k-labels* train-labels*", "150 images but 70 labels");
    write_set("train", 20, 32, CLASSES);
    assert_shell("train .", 1, "has images of 32x32");
    write_set("train", 0, SIDE, CLASSES);
    assert_shell("train .", 1, "has 0 images");
    write_set("train", 20, SIDE, CLASSES + 1);
    assert_shell("train .", 1, "label 10 is 10");
}

static void bad_usage_is_explained(void **state) {
    (void)state;
    assert_shell("train --help", 2, "usage: train [FOLDER [EPOCHS]]");
    assert_shell("train . 0", 2, "usage");
    assert_shell("train . two", 2, "usage");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_convolution_finds_the_edge), scratch_test(decoding_continues_the_prompt),
        scratch_test(decoding_refuses_bad_input),     scratch_test(training_learns_from_plain_and_gzipped_files),
        scratch_test(bad_data_gets_a_clear_error),    scratch_test(bad_usage_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

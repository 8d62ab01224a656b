/* Tuning records: whatever the file holds, the same candidates are listed, in order and with sensible times. */
#include "folder.h"
#include "fuzz.h"
#include "support/mock.h"

#include <math.h>

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_gemm, NULL};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static kiln_device *device;
    static path record;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    kiln_choice choices[8];
    size_t count;
    if (!device) {
        make_folder("tuning");
        device = mock_open();
        expect(!kiln_find(device, &conv, &(kiln_plan_options){8, KILN_MEASURE}, choices, 1, &count));
        expect(scratch_glob("tuning/*", &record) == 1);
    }
    file_write(record.chars, data, size);
    expect(!kiln_find(device, &conv, NULL, choices, COUNT(choices), &count) && count == 4);
    unsigned tiles = 0;
    for (size_t i = 0; i < count; i++) {
        expect(isfinite(choices[i].seconds) && choices[i].seconds > 0);
        expect(!i || choices[i].seconds >= choices[i - 1].seconds);
        tiles |= 1u << (choices[i].text[strlen("mock.gemm tile=")] - 'a');
    }
    expect(tiles == 15);
    return 0;
}

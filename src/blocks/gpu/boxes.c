#include "blocks/gpu/boxes.h"

#include <math.h>

enum { RING_ALIGNMENT = 1024 };

static int first_ring_at(const boxes_load *load) {
    return (int)round_up(BOX_BOOK_BYTES + 2 * BOX_LINE * BOX_PITCH * load->sum_bytes, RING_ALIGNMENT);
}

/* A narrow kernel leaves room on a unit for another block, of its own launch or of the next. */
static int shared_bytes(const boxes_load *load, const kiln_device *device) {
    return boxes_are_narrow(load) ? (device->gpu.shared_bytes - RING_ALIGNMENT) / 2 : device->gpu.shared_bytes;
}

/* Shares out the memory so that both rings reach about as many products ahead. False if either has no two stages. */
static bool size_rings(const boxes_load *load, const kiln_device *device, int stages[2]) {
    int room = shared_bytes(load, device) - first_ring_at(load) - load->overrun, a = load->stage_bytes[BOX_A],
        b = load->stage_bytes[BOX_B];
    stages[BOX_B] = (int)min_of(max_of((room + a * (load->reuses - 1)) / (b + a * load->reuses), 2), BOX_MOST_STAGES);
    stages[BOX_A] = (int)min_of((room - stages[BOX_B] * b) / a, BOX_MOST_STAGES);
    return stages[BOX_A] >= 2;
}

/* In cycles of one unit. The constants were fitted to timings of convolutions on an H200. */
double boxes_seconds(const boxes_load *load, const kiln_device *device) {
    int stages[2];
    if (!size_rings(load, device, stages)) return INFINITY;
    double multiplying = load->slices * fmax(load->width, 32 + load->width / 2.0) * 1.15;
    double fetched = load->stage_bytes[BOX_A] + (double)load->stage_bytes[BOX_B] / load->reuses;
    double ahead = fmin(stages[BOX_A] - 1, (stages[BOX_B] - 1) * load->reuses);
    double waiting =
        fmax(fetched / 48,
             fmax(1500 / ahead, 340 + 100.0 / load->reuses +
                                    (load->slices > 3.5 ? 130 * fmod(round(load->slices), 4) : 130 * load->slices)));
    double product = fmax(multiplying, waiting) + 0.15 * fmin(multiplying, waiting);
    double store = (double)round_up(load->width, BOX_LINE) * load->sum_bytes *
                   (2.0 * load->waste + 16.0 / load->run_bytes) * (load->waste > 1 ? 1.5 : 1);
    double each = (double)ceil_div(load->jobs, device->units);
    double busy =
        ((boxes_are_narrow(load) ? 2500 : 5000) + each * (load->steps * load->reuses * product + store + 300)) /
        unit_cycles_per_second(device);
    double moving = load->bytes / device->gpu.memory_rate;
    return LAUNCH_SECONDS / 2 + fmax(busy, moving) + 0.2 * fmin(busy, moving);
}

/* Makes `digit` the next of a number whose digits so far count to `below`. */
static void add_digit(box_digit *digit, i64 count, i64 *below) {
    *digit = (box_digit){divisor_of(*below), divisor_of(count)};
    *below *= count;
}

static void count_jobs(box_product *p) {
    i64 jobs = 1, columns = 1;
    for (box_axis *axis = p->axis; axis < p->axis + BOX_AXES; axis++)
        add_digit(&axis->phase, axis->phase.count.value, &jobs);
    add_digit(&p->row_tile, ceil_div(p->rows, p->tile_rows), &jobs);
    for (int a = 0, shift = 0; a < BOX_AXES; a++) {
        box_axis *axis = &p->axis[a];
        add_digit(&axis->column, axis->column.count.value, &columns);
        add_digit(&axis->tile, ceil_div(axis->size, axis->phase.count.value * axis->column.count.value), &jobs);
        axis->step = divisor_of(axis->step.value);
        axis->shift = shift;
        /* The last field also has room for the mark of a column past the squad's width. */
        shift += (int)divisor_of(a < BOX_AXES - 1 ? axis->column.count.value : 4 * (i64)BOX_WIDEST).shift;
        p->guards |= 1u << shift++;
    }
    add_digit(&p->group, p->group.count.value, &jobs);
    add_digit(&p->split, p->split.count.value, &jobs);
    p->jobs = (i32)jobs;
}

#include <stdlib.h>
kiln_status boxes_build(boxes_plan *plan, const boxes_load *load, u32 type, const epilogue_form *epilogue,
                        kiln_device *device) {
    box_product *args = &plan->args;
    count_jobs(args);
    args->width = load->width, args->run_bytes = load->run_bytes;
    args->admits = getenv("ADMITS") && atoi(getenv("ADMITS")) & (load->sum_bytes == 2 ? 1 : 8) &&
                   (args->admits || atoi(getenv("ADMITS")) & 16);

    int stages[2], at = first_ring_at(load);
    size_rings(load, device, stages);
    for (int i = BOX_A; i <= BOX_B; i++) {
        box_operand *o = &args->operand[i];
        o->ring_at = at, o->stages = stages[i], o->stage_bytes = load->stage_bytes[i];
        at += o->stages * o->stage_bytes;
    }

    args->lead = (i32)min_of(stages[BOX_A] - 1, getenv("LEAD") ? atoi(getenv("LEAD")) : 0);

    /* Each block should meet every phase as often. */
    i64 phases = args->row_tile.below.value,
        blocks = min_of(load->jobs, (i64)device->units * (boxes_are_narrow(load) ? 2 : 1));
    bool turns = plan->uneven_phases && 8 * (blocks % phases) <= blocks / 2;
    if (turns) blocks -= blocks % phases;
    args->phase_turn = divisor_of(turns ? blocks : INT32_MAX);
    plan->shape = (launch_shape){.blocks = blocks,
                                 .threads = boxes_are_narrow(load) ? 352 : 384,
                                 .shared_bytes = at + load->overrun,
                                 .early = true};

    kernel_prefix prefix = {0};
    epilogue_prefix(&prefix, epilogue);
    prefix_type(&prefix, "elem", type);
    PREFIX_CONSTS(&prefix, {"NARROW", boxes_are_narrow(load)}, {"IS_BF16", type == KILN_BF16},
                  {"A_TURNED", plan->transposed[BOX_A]}, {"B_TURNED", plan->transposed[BOX_B]},
                  {"ROWS_INNER", plan->rows_inner});
    return kernel_get(device, "blocks/gpu/boxes.cu", "boxes", &prefix, &plan->kernel);
}

kiln_status boxes_launch(const boxes_plan *plan, const void *a, const void *b, epilogue_args epilogue, void *stream) {
    kiln_device *device = plan->kernel->device;
    boxes_args args = {.product = plan->args};
    args.product.epilogue = epilogue;
    for (int i = BOX_A; i <= BOX_B && device->backend->map_boxes; i++)
        TRY(device->backend->map_boxes(device, &plan->tensors[i], i == BOX_A ? a : b, &args.map[i]));
    return kernel_launch(plan->kernel, plan->shape, &args, stream);
}

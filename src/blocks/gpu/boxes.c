#include "blocks/gpu/boxes.h"

#include <math.h>

enum { RING_ALIGNMENT = 1024, CACHE_BYTES = 50 << 20 };

static int first_ring_at(const boxes_load *load) {
    i64 pieces = 2 * (i64)BOX_LINE * BOX_PITCH * load->sum_bytes,
        lines = load->boxed ? 2 * load->width * BOX_LINE_BYTES : 0;
    return (int)round_up(BOX_BOOK_BYTES + max_of(pieces, lines), RING_ALIGNMENT);
}

/* Shares out the memory so that both rings reach about as many products ahead. False if either has no two stages. */
static bool size_rings(const boxes_load *load, const kiln_device *device, int stages[2]) {
    int room = device->gpu.shared_bytes - first_ring_at(load) - load->overrun, a = load->stage_bytes[BOX_A],
        b = load->stage_bytes[BOX_B];
    stages[BOX_B] = (int)min_of(max_of((room + a * (load->reuses - 1)) / (b + a * load->reuses), 2), BOX_MOST_STAGES);
    stages[BOX_A] = (int)min_of((room - stages[BOX_B] * b) / a, BOX_MOST_STAGES);
    return stages[BOX_A] >= 2;
}

/* ---- The cost model, in cycles of one unit. The constants were fitted to timings of convolutions on an H100. ---- */

static double fourth_power(double x) { return x * x * x * x; }

/* The matrix unit slows down to keep within its power, and less so if some units are idle. */
static double product_cycles(const boxes_load *load, const int stages[2], double busy_share) {
    double multiplying = load->slices * load->width * (1 + 0.18 * busy_share);
    double bytes = load->stage_bytes[BOX_A] + (double)load->stage_bytes[BOX_B] / load->reuses;
    double fetching = bytes / (load->cut_lines ? 31 : 54);
    double issuing = 280 + 20.0 * load->a_boxes + 130.0 / load->reuses;
    double ahead = (double)min_of(stages[BOX_A] - 1, (i64)(stages[BOX_B] - 1) * load->reuses);
    return sqrt(
        sqrt(fourth_power(multiplying) + fourth_power(fetching) + fourth_power(issuing) + fourth_power(2000 / ahead)));
}

static double store_cycles(const boxes_load *load, double rounds) {
    double bytes = (double)(round_up(load->width, BOX_LINE) * load->sum_bytes);
    return bytes * (3.8 + 41.0 / load->run_bytes) * (load->boxed ? 0.5 + 0.6 / rounds : 1);
}

/* Parts of sectors are merged for nothing while they stay in the level-2 cache. */
static double moved_bytes(const boxes_load *load) {
    double stored = (double)load->jobs * 2 * BOX_LINE * load->width * load->sum_bytes;
    return 0.92 * load->bytes + (load->bytes > CACHE_BYTES ? 0.35 * (load->waste - 1) * stored : 0);
}

double boxes_seconds(const boxes_load *load, const kiln_device *device) {
    int stages[2];
    if (!size_rings(load, device, stages)) return INFINITY;
    double rounds = (double)ceil_div(load->jobs, device->units), share = (double)load->jobs / rounds / device->units;
    double job = 420 + load->steps * load->reuses * product_cycles(load, stages, share) + store_cycles(load, rounds);
    double busy = (2800 + 3000 * share + rounds * job) / unit_cycles_per_second(device);
    return hypot(busy, moved_bytes(load) / device->gpu.memory_rate);
}

/* ---- Building ---- */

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

kiln_status boxes_build(boxes_plan *plan, const boxes_load *load, u32 type, const epilogue_form *epilogue,
                        kiln_device *device) {
    box_product *args = &plan->args;
    count_jobs(args);
    args->width = load->width, args->run_bytes = load->run_bytes;

    int stages[2], at = first_ring_at(load);
    size_rings(load, device, stages);
    for (int i = BOX_A; i <= BOX_B; i++) {
        box_operand *o = &args->operand[i];
        o->ring_at = at, o->stages = stages[i], o->stage_bytes = load->stage_bytes[i];
        at += o->stages * o->stage_bytes;
    }

    i64 blocks = min_of(load->jobs, device->units);
    args->stagger = (i32)(blocks * 3 / 8 | 1);
    plan->shape =
        (launch_shape){.blocks = blocks, .threads = BOX_THREADS, .shared_bytes = at + load->overrun, .early = true};

    kernel_prefix prefix = {0};
    epilogue_prefix(&prefix, epilogue);
    prefix_type(&prefix, "elem", type);
    PREFIX_CONSTS(&prefix, {"IS_BF16", type == KILN_BF16}, {"A_TURNED", plan->transposed[BOX_A]},
                  {"B_TURNED", plan->transposed[BOX_B]}, {"ROWS_INNER", plan->rows_inner});
    return kernel_get(device, "blocks/gpu/boxes.cu", "boxes", &prefix, &plan->kernel);
}

kiln_status boxes_launch(const boxes_plan *plan, const void *a, const void *b, epilogue_args epilogue, void *stream) {
    kiln_device *device = plan->kernel->device;
    boxes_args args = {.product = plan->args};
    args.product.epilogue = epilogue;
    const void *data[] = {a, b, epilogue.out};
    for (int i = BOX_A; i <= (plan->args.out_copies ? BOX_OUT : BOX_B) && device->backend->map_boxes; i++)
        TRY(device->backend->map_boxes(device, &plan->tensors[i], data[i], &args.map[i]));
    return kernel_launch(plan->kernel, plan->shape, &args, stream);
}

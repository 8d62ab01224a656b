/* What a tiling of attention's kernels takes of a multiprocessor, and how it is launched. */
#include "ops/attention/gpu_sizes.h"

#include <math.h>

enum { REGISTERS = 65536, RESERVED_SHARED = 1024 };
/* In threads. Each quarter of a unit has registers of its own, and takes whole waves. */
enum { WAVE_ON_EACH_QUARTER = 128 };
/* As the kernels lay out their shared memory. */
enum { PANEL_BYTES = 128, GATE_BYTES = 64, WORK_BYTES = 48, MAILBOX_BYTES = 16, JOINED_RUN_BYTES = 32 };

/* ---- Sizes ---- */

/* The bytes of a row of so many columns in a tile. */
static i64 row_bytes(const attention_problem *p, attention_tiling t, i64 size, bool fp8) {
    return round_up(padded(t, size) * (fp8 ? 1 : type_bytes(attention_tile_type(p))), t.hopper ? PANEL_BYTES : 1);
}

i64 attention_value_tile_bytes(const attention_problem *p, attention_tiling t) {
    return t.cols * (t.fp8 == FP8_BOTH ? round_up(p->value_size, 64) + 8 : row_bytes(p, t, p->value_size, false));
}

static i64 shared_bytes(const attention_problem *p, attention_tiling t) {
    i64 rows = 16 * t.row_waves, head = row_bytes(p, t, p->head_size, t.fp8), value = padded(t, p->value_size);
    i64 own = rows * (head + (pass_has_head_sums(t.pass) + t.stages_o) * row_bytes(p, t, p->value_size, false));
    i64 stage = t.cols * head + attention_value_tile_bytes(p, t) + (t.pass == PASS_FUSED) * rows * PANEL_BYTES;
    if (pass_owns_keys(t.pass) && t.own_stages) stage += t.cols * (i64)sizeof(row_numbers);
    i64 tiles = t.own_stages * own + t.stages * stage +
                t.hopper * (max_of(t.stages, t.own_stages) * GATE_BYTES + t.own_stages * WORK_BYTES);
    i64 floats = t.pass == PASS_DBIAS ? rows * t.cols : t.key_waves > 1 ? t.key_waves * rows * (value + PART_RUN) : 0;
    return max_of(tiles, floats * (i64)sizeof(float));
}

/* Odd lengths allow no pairs, so they cost a second kernel. That pays only where a block owns many queries. */
int attention_key_run(const attention_problem *p, attention_tiling t, int index) {
    const kiln_tensor *scores = attention_tensor(p, index);
    if (!scores->type || (scores->stride[3] != 1 && p->rule.keys > 1)) return 0;
    bool pays = !pass_owns_keys(t.pass) && t.key_waves == 1;
    return pays ? last_axis_run(&p->base, scores, 2) : 1;
}

/* The registers that a score's mask or bias takes. */
static double read_registers(const attention_problem *p, attention_tiling t, int index) {
    u32 type = attention_tensor(p, index)->type;
    return !type ? 0 : type != KILN_F32 && attention_key_run(p, t, index) == 2 ? 0.5 : 1;
}

/* Roughly those of a thread: its sums, its scores, and the rest. */
static i64 registers_needed(const attention_problem *p, attention_tiling t) {
    double copies = t.pass == PASS_O ? 1 + 0.5 * t.hopper : t.pass == PASS_DBIAS ? 3 : 1 + pass_has_head_sums(t.pass);
    if (p->backward && p->softcap != 0) copies += 1;
    copies += read_registers(p, t, ATTN_BIAS) + read_registers(p, t, ATTN_MASK);
    if (t.hopper && (t.pass == PASS_DK_DV || t.pass == PASS_FUSED))
        copies = fmax(copies, 2.25); /* for the row_numbers */
    double cols = (double)summed_cols(p, t) / t.col_waves + copies * t.cols / t.key_waves;
    i64 rest = t.hopper ? 30 : p->type == KILN_F32 || !p->base.device->gpu.matrix_unit ? 90 : 60;
    return (i64)(cols * 16 / p->base.device->gpu.wave) + rest + (!p->drops ? 0 : p->type == KILN_F32 ? 44 : 20);
}

int attention_tiling_blocks(const attention_problem *p, attention_tiling t) {
    if (t.hopper) return t.row_waves == 4 ? 2 : 1;
    i64 by_memory = (p->base.device->gpu.shared_bytes + RESERVED_SHARED) / (shared_bytes(p, t) + RESERVED_SHARED);
    i64 registers = round_up(registers_needed(p, t), 8) + (p->backward && p->type == KILN_F32 ? 16 : 0);
    i64 by_registers = REGISTERS / registers / WAVE_ON_EACH_QUARTER * WAVE_ON_EACH_QUARTER / threads_of(p, t);
    return (int)max_of(min_of(min_of(by_memory, by_registers), min_of(1024 / threads_of(p, t), 8)), 1);
}

/* What the block's other squads leave them. */
int attention_worker_registers(attention_tiling t) {
    if (t.fp8 == FP8_BOTH) return 240;
    if (t.pass == PASS_FUSED) return 192;
    return t.row_waves == 12 ? 160 : t.row_waves == 8 ? 232 : 216;
}

bool attention_tiling_fits(const attention_problem *p, attention_tiling t) {
    int shared = p->base.device->gpu.shared_bytes;
    if (t.hopper)
        return shared_bytes(p, t) <= (t.row_waves == 4 ? (shared - RESERVED_SHARED) / 2 : shared) &&
               registers_needed(p, t) <= attention_worker_registers(t);
    i64 registers = min_of(thread_registers(p->base.device), REGISTERS / threads_of(p, t));
    bool smallest = t.cols == 16 && t.row_waves == 1;
    return shared_bytes(p, t) <= shared && threads_of(p, t) <= 512 && (smallest || registers_needed(p, t) <= registers);
}

/* ---- Launches ---- */

/* As gpu_join.cuh has it. */
static i64 inbox_bytes(const attention_problem *p, i64 rows, int splits) {
    return MAILBOX_BYTES + round_up(rows * max_of(ceil_div(p->value_size, PART_RUN), 1), splits) * JOINED_RUN_BYTES;
}

i64 attention_inbox_at(const attention_problem *p, attention_tiling t) {
    return t.key_waves > 1 && p->base.device->gpu.cluster ? shared_bytes(p, t) : 0;
}

/* Blocks that start early go wherever there is room, so they crowd on the first units to come free, unless there is
 * room for all at once or they need all that there is. A launch like this one is the likeliest to come next. */
static bool admits_next_launch(attention_tiling t, int splits, i64 blocks, i64 resident, i64 units) {
    if (t.hopper) return resident == units && splits == 1;
    return t.key_waves > 1 && (2 * blocks <= resident || 10 * blocks >= 9 * resident);
}

static i64 dq_tile_bytes(const attention_problem *p, attention_tiling t) {
    return t.cols * padded(t, p->head_size) * (i64)sizeof(float);
}

/* `resident` blocks can run at once. */
static work_order numbering_of(const attention_problem *p, const tiling_choice *choice, i64 resident) {
    const kiln_device *device = p->base.device;
    attention_tiling t = choice->tiling;
    i64 tiles = ceil_div(own_rows(p, t), 16 * t.row_waves), batch = p->batch, owners = owners_of(p, t);
    i64 parts = choice->splits;
    if (t.pass == PASS_DBIAS) {
        const i64 *shape = attention_tensor(p, ATTN_DBIAS)->shape;
        batch = shape[0], owners = shape[1];
        tiles = ceil_div(shape[2], 16 * t.row_waves), parts = ceil_div(shape[3], t.cols);
    }
    bool fused = t.pass == PASS_FUSED;
    bool paired = t.hopper && !fused && !p->rule.after && batch * owners * tiles > resident;
    i64 units = batch * owners * (fused ? 1 : ceil_div(tiles, 1 + paired)) * parts;
    i64 spare_bytes = fused ? device->gpu.shared_bytes - shared_bytes(p, t) : 0;
    return (work_order){.splits = divisor_of(parts),
                        .tiles = divisor_of(ceil_div(tiles, 1 + paired)),
                        .owners = divisor_of(owners),
                        .pack = divisor_of(pack_of(p, t)),
                        .units = units,
                        .own_tiles = (i32)tiles,
                        .paired = paired,
                        .clustered = choice->clustered,
                        .admits_next = admits_next_launch(t, choice->splits, units, resident, device->units),
                        .dq_tiles_here = (i32)(spare_bytes / dq_tile_bytes(p, t))};
}

launch_shape attention_tiling_launch(const attention_problem *p, const tiling_choice *choice, work_order *numbering) {
    attention_tiling t = choice->tiling;
    i64 resident = (i64)p->base.device->units * attention_tiling_blocks(p, t);
    *numbering = numbering_of(p, choice, resident);
    i64 bytes = shared_bytes(p, t) + numbering->dq_tiles_here * dq_tile_bytes(p, t);
    if (choice->clustered) bytes += inbox_bytes(p, min_of(own_rows(p, t), 16 * t.row_waves), choice->splits);
    bool stays = t.hopper && numbering->units <= INT32_MAX;
    return (launch_shape){stays ? min_of(numbering->units, resident) : numbering->units, threads_of(p, t), (int)bytes,
                          .cluster = choice->clustered ? choice->splits : 0};
}

void attention_tiling_describe(const tiling_choice *choice, text *out) {
    attention_tiling t = choice->tiling;
    text_printf(out, "%dx%dx%d%s", 16 * t.row_waves, t.cols, t.stages, t.own_stages ? "" : "/unstaged");
    if (choice->splits > 1) text_printf(out, " %s=%d", choice->clustered ? "cluster" : "splits", choice->splits);
}

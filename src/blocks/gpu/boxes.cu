/* The product of boxes_args.h, for Hopper.
 * Tile:  each of two squads holds 64 rows by `width` columns, up to 256. They differ in their rows, their columns or
 *        their half of each step.
 * Flow:  a block stays for many jobs. One thread works the jobs out, one wave for each operand feeds a ring through the
 *        copy engine, and the squads multiply from the rings and store.
 * Why:   a width in steps of 8 lets the tiles of any layer fill the units evenly. With rings of their own, one box of b
 *        can outlast several of a, which spares the cache that all units share most of its traffic. */
#include "blocks/gpu/boxes_job.cuh"
#include "blocks/gpu/boxes_store.cuh"

#define FEEDER_REGISTERS 56
#define WORKER_REGISTERS 224

/* ---- Feeding. A small tile's pace is this wave's, so it keeps to registers: each lane follows one coordinate. ---- */

struct ring_writer {
    turn at;
    int first_byte, stages, stage_bytes, copies, copy_bytes;
    box_corner per_copy;
};

DEVICE void fill_stage(ring_writer &r, const tensor_map &map, int side, int coordinate) {
    box_corner corner;
    UNROLL
    for (int c = 0; c < BOX_RANK; c++) corner.at[c] = wave_read(coordinate, c);
    u64 *gate = &the_books().filled[side][r.at.stage];
    char *to = shared_memory() + r.first_byte + r.at.stage * r.stage_bytes;
    await_emptied(side, r.at);
    next_turn(r.at, r.stages);
    if (!is_elected()) return;
    mailbox_expect(gate, r.copies * r.copy_bytes);
    copy_box(to, map, corner.at, gate);
    NO_UNROLL
    for (int i = 1; i < r.copies; i++) {
        move_corner(corner, r.per_copy, 1);
        copy_box(to += r.copy_bytes, map, corner.at, gate);
    }
}

DEVICE void feed(const box_operand &o, const tensor_map &map, int side) {
    ring_writer ring = {{}, o.ring_at, o.stages, o.stage_bytes, o.copies, o.copy_bytes, o.per_copy};
    int mine = MIN(lane_id(), BOX_RANK - 1), per_step[BOX_LOOPS];
    UNROLL
    for (int l = 0; l < BOX_LOOPS; l++) per_step[l] = o.per_step[l].at[mine];
    for (turn jobs = {};;) {
        await_filled(JOB_RING, jobs);
        int origin = the_books().jobs[jobs.stage].corner[side].at[mine];
        box_job job = take_job(jobs);
        int reuses = side == BOX_A ? job.reuses : 1;
        if (job.steps < 0) return;
        follow_last_launch();
        NO_UNROLL
        for (; job.steps; job.steps--) {
            int coordinate = origin;
            bool carry = true;
            UNROLL
            for (int l = 0; l < BOX_LOOPS; l++) {
                coordinate += job.first[l] * per_step[l];
                job.first[l] += carry;
                carry = job.first[l] == job.count[l];
                if (carry) job.first[l] = 0;
            }
            NO_UNROLL
            for (int i = 0; i < reuses; i++, coordinate += per_step[BOX_AXES - 1])
                fill_stage(ring, map, side, coordinate);
        }
    }
}

/* ---- Multiplying ---- */

/* The width is part of the instruction, so there is a branch for each. As one statement they compile in a fifth of the
 * time. The high word of both descriptors says that lines are swizzled, and lie 1024 bytes apart in eights. */
#if IS_BF16
#define TYPES "f32.bf16.bf16"
#else
#define TYPES "f32.f16.f16"
#endif
#define SLICE(n)                                                                                                       \
    "mov.b64 a, {%128, 0x40000040}; add.u32 %128, %128, %131;"                                                         \
    "mov.b64 b, {%129, 0x40000040}; add.u32 %129, %129, %132;"                                                         \
    "wgmma.mma_async.sync.aligned.m64n" #n "k16." TYPES " {" NAMES_##n "}, a, b, 1, 1, 1, %133, %134;"
#define BRANCH(n, slices)                                                                                              \
    "width" #n ": wgmma.fence.sync.aligned;" slices "wgmma.commit_group.sync.aligned; bra.uni done;\n"
#define ONE_SLICE(n) BRANCH(n, SLICE(n))
#define FOUR_SLICES(n) BRANCH(n, SLICE(n) SLICE(n) SLICE(n) SLICE(n))
#define LABEL(n) ", width" #n
#define SLICE_BYTES(turned) ((turned) ? 16 * 128 : 32)

/* Starts them as one group, and moves a and b past them. */
#define MULTIPLY(SLICES, sums, a, b, eights)                                                                           \
    asm volatile("{.reg .b64 a, b; widths: .branchtargets width8" EVERY_WIDTH(                                         \
                     LABEL) ";"                                                                                        \
                            "brx.idx.uni %130, widths;" EVERY_WIDTH(SLICES) "done:}"                                   \
                 : SUMS_256(sums), "+r"(a), "+r"(b)                                                                    \
                 : "r"(eights), "n"(SLICE_BYTES(A_TURNED) / 16), "n"(SLICE_BYTES(B_TURNED) / 16), "n"(A_TURNED),       \
                   "n"(B_TURNED))

/* Returns once all earlier products are done. */
DEVICE void multiply(frag_sum *sums, u32 a, u32 b, int slices, int eights) {
    NO_UNROLL
    for (int i = slices % 4u; i; i--) MULTIPLY(ONE_SLICE, sums, a, b, eights);
    NO_UNROLL
    for (int i = slices / 4u; i; i--) MULTIPLY(FOUR_SLICES, sums, a, b, eights);
    if (slices / 2u == 1) squad_wait(2);
    else squad_wait(1);
}

/* A squad's place in a ring. Operands are the low word of squad_operand's descriptor, which counts in 16 bytes. */
struct ring_reader {
    turn at;
    int stages;
    u32 first_operand, stage_step;
};

DEVICE ring_reader reader_of(const box_operand &o, int squad) {
    u32 start = (shared_address(shared_memory()) & 0x3ffff) + o.ring_at + squad * o.squad_bytes;
    return {{}, o.stages, start / 16 + ((u32)o.panel_bytes / 16 << 16), (u32)o.stage_bytes / 16};
}

DEVICE u32 await_operand(int ring, const ring_reader &r) {
    await_filled(ring, r.at);
    return r.first_operand + r.at.stage * r.stage_step;
}

/* A product's stages are released once the next one has started: a's by lane 0, and b's by lane 1. */
DEVICE void multiply_job(const box_product &p, const box_job &job, frag_sum *sums, ring_reader &a, ring_reader &b) {
    const int eights = p.width / 8u, full = p.slices, fewer = p.last_slices, reuse_step = p.reuse_bytes / 16u;
    u64 *held = &the_books().spare;
    NO_UNROLL
    for (int step = 0; step < job.steps; step++, next_turn(b.at, b.stages)) {
        int slices = step < job.full_steps ? full : fewer, left = job.reuses;
        u32 columns = await_operand(BOX_B, b);
        NO_UNROLL
        do {
            multiply(sums, await_operand(BOX_A, a), columns, slices, eights);
            if (lane_id() < 2) gate_arrive(held);
            held = !lane_id()  ? &the_books().emptied[BOX_A][a.at.stage]
                   : left == 1 ? &the_books().emptied[BOX_B][b.at.stage]
                               : &the_books().spare;
            next_turn(a.at, a.stages), columns += reuse_step;
        } while (--left);
    }
    squad_wait(0);
    squad_settle(sums, BOX_WIDEST / 16);
    if (lane_id() < 2) gate_arrive(held);
}

DEVICE void work(const box_product &p, const tensor_map &out, int squad) {
    list_columns(p, squad);
    ring_reader a = reader_of(p.operand[BOX_A], squad), b = reader_of(p.operand[BOX_B], squad);
    follow_last_launch();
    for (turn jobs = {};;) {
        box_job job = take_job(jobs);
        if (agreed(job.steps) < 0) return await_stored_boxes();
        job.steps = agreed(job.steps), job.reuses = agreed(job.reuses), job.full_steps = agreed(job.full_steps);
        row_biases biases = load_biases(p, job, squad);
        frag_sum sums[BOX_WIDEST / 16] = {};
        squad_settle(sums, BOX_WIDEST / 16);
        multiply_job(p, job, sums, a, b);
        store_sums(p, out, job, squad, sums, biases);
    }
}

KERNEL(boxes, boxes_args, BOX_THREADS, 1) {
    int wave = agreed(wave_id()), role = wave - WORKING_WAVES;
    if (role == BOX_A || role == BOX_B) map_prefetch(args.map[role]);
    open_books(args.product);
    const box_product &p = the_books().product;
    if (p.admits) admit_next_launch();
    if (role < 0) {
        squad_grow(WORKER_REGISTERS);
        work(p, args.map[BOX_OUT], wave / SQUAD_WAVES);
    } else {
        squad_shrink(FEEDER_REGISTERS);
        if (role < JOB_RING) feed(p.operand[role], args.map[role], role);
        else if (role == JOB_RING) announce_jobs(p);
    }
}

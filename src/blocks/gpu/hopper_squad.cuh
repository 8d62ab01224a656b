/* More of hopper.cuh, for squads that hand tiles to each other. */
#pragma once

#include "blocks/gpu/hopper.cuh"

/* It does not branch, so the compiler still knows what is the same in all lanes after it. */
DEVICE void gate_arrive_if(bool wanted, u64 *gate) {
    asm volatile(ONLY_IF("%1", "mbarrier.arrive.shared.b64 _, [%0]")::"r"(shared_address(gate)), "r"((int)wanted)
                 : "memory");
}

/* The reverse of load_a. */
DEVICE void store_a(elem *tile, int cols, int row, int k, const frag_a &a) {
    u32 to = shared_address(tile_at(tile, cols, lane_id() % 16, k + lane_id() / 16 * 8, row));
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(a.r[0]), "r"(a.r[1]),
                 "r"(a.r[2]), "r"(a.r[3])
                 : "memory");
}

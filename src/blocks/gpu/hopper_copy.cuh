/* Hopper's copy engine. One thread promises bytes to a gate and starts the copies, and the gate's round cannot end
 * before they have landed. The tiles are the panels of hopper.cuh. */
#pragma once

#include "blocks/gpu/hopper.cuh"
#include "blocks/gpu/tensor_map_args.h"

DEVICE void gate_promise(u64 *gate, int bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(gate)), "r"(bytes) : "memory");
}

/* The map's box from these coordinates on, innermost first. What lies outside the tensor comes as zeros. */
DEVICE void copy_box(void *to, const tensor_map &map, int x, int y, int z, int w, u64 *gate) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(gate))
                 : "memory");
}

DEVICE void copy_box(void *to, const tensor_map &map, const int at[5], u64 *gate) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(shared_address(gate))
                 : "memory");
}

/* The other way, leaving out what lies outside the tensor. The thread then commits its boxes, and waits until they have
 * been read before their memory is written again or the block ends. */
DEVICE void store_box(const tensor_map &map, const int at[5], const void *from) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];" ::"l"(&map),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(shared_address(from))
                 : "memory");
}

DEVICE void commit_boxes() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
DEVICE void await_boxes_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/* Both addresses and the count are multiples of 16. */
DEVICE void copy_bulk(void *to, const void *from, int bytes, u64 *gate) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(gate))
                 : "memory");
}

/* Brings a line as far as the cache that all units share. */
DEVICE void copy_prefetch(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

DEVICE void map_prefetch(const tensor_map &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }
